apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fanhook.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A database outage makes every pod unready, and must not also block node drains.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fanhook.selector" . | nindent 6 }}
