{{- if include "samestream.several" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "samestream.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "samestream.selector" . | nindent 6 }}
{{- end }}
