{{- range $name, $model := .Values.models }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "samestream.models" (list $ $name) }}
  labels:
    {{- include "samestream.selector" $ | nindent 4 }}
spec:
  clusterIP: None  # so that its name has the address of each ready pod
  selector: {{ toJson $model.selector }}
  ports:
    - {name: http, port: {{ $model.port }}}
{{- end }}
