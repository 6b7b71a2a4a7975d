{{- if include "samestream.claims" . }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "samestream.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.journal.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ int .Values.journal.volumeGi }}Gi}
{{- end }}
