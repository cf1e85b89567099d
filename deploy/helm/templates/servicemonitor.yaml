{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fanhook.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "fanhook.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "fanhook.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The two labels that the alert rules and the dashboard rely on.
      relabelings:
        - action: replace
          targetLabel: job
          replacement: fanhook
        - action: replace
          targetLabel: installation
          replacement: {{ .Values.serviceMonitor.installation | default (printf "%s/%s" .Release.Namespace .Release.Name) | quote }}
{{- end }}
