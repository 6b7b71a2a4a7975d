apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "samestream.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "samestream.config" . | nindent 4 }}
