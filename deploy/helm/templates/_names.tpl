{{- define "fanhook.name" -}}
{{- ternary .Release.Name (printf "%s-fanhook" .Release.Name) (contains "fanhook" .Release.Name) -}}
{{- end -}}

{{- define "fanhook.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "fanhook.name" .) -}}
{{- end -}}

{{- define "fanhook.selector" -}}
app.kubernetes.io/name: fanhook
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "fanhook.labels" -}}
{{ include "fanhook.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{- define "fanhook.metadata" -}}
name: {{ include "fanhook.name" . }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "fanhook.labels" . | nindent 2 }}
{{- end -}}
