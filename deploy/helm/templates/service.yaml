apiVersion: v1
kind: Service
metadata:
  {{- include "fanhook.metadata" . | nindent 2 }}
spec:
  type: ClusterIP
  selector:
    {{- include "fanhook.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
