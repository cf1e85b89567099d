{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "fanhook.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "fanhook.labels" . | nindent 4 }}
  annotations:
    {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
{{- end }}
