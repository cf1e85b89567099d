{{- $pauseSeconds := 5 -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fanhook.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "fanhook.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "fanhook.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "fanhook.serviceAccount" . | quote }}
      # The daemon never calls Kubernetes, and IRSA mounts a token of its own.
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $pauseSeconds (int .Values.settings.SHUTDOWN_TIMEOUT_SECONDS) 10 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: fanhook
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            {{- include "fanhook.env" . | nindent 12 }}
          ports:
            - name: http
              containerPort: 8092
          # The port opens after migrations, which get ten minutes.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          # Not /ready: a restart cures neither a database nor an SQS outage.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # Lets the Service drop this pod before the daemon closes its port.
          lifecycle:
            preStop:
              sleep:
                seconds: {{ $pauseSeconds }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- if .Values.hooksFile.secretName }}
            - {name: hooks, mountPath: /etc/fanhook/hooks, readOnly: true}
            {{- end }}
            {{- if .Values.caConfigMap }}
            - {name: ca, mountPath: /etc/fanhook/ca, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.hooksFile.secretName }}
        - name: hooks
          secret:
            secretName: {{ quote . }}
            # 0440, read through fsGroup. The daemon refuses Kubernetes' default of 0644.
            defaultMode: 288
            items:
              - {key: {{ quote $.Values.hooksFile.key }}, path: hooks.toml}
        {{- end }}
        {{- with .Values.caConfigMap }}
        - name: ca
          configMap:
            name: {{ quote . }}
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "fanhook.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- pick .Values "nodeSelector" "tolerations" "affinity" | toYaml | nindent 6 }}
