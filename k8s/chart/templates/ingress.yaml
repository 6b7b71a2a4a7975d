{{- with .Values.ingress }}
{{- if .enabled }}
{{- /* ingress-nginx would otherwise buffer streams, cut them after 60 s of silence and refuse bodies over 1 MB. */}}
{{- $nginx := dict "proxy-buffering" "off" "proxy-read-timeout" "3600" "proxy-body-size" "64m" }}
{{- if $.Values.config.tls }}{{ $_ := set $nginx "backend-protocol" "HTTPS" }}{{ end }}
{{- $annotations := deepCopy .annotations }}
{{- range $name, $value := $nginx }}
{{- $_ := merge $annotations (dict (print "nginx.ingress.kubernetes.io/" $name) $value) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "samestream.metadata" $ | nindent 2 }}
  annotations: {{ toJson $annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecretName }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecretName }}}
  {{- end }}
  rules:
    - host: {{ required "an ingress needs ingress.host" .host | quote }}
      http:
        paths:
          - path: /v1  # not /metrics, which needs no key
            pathType: Prefix
            backend:
              service: {name: {{ include "samestream.name" $ }}, port: {name: http}}
{{- end }}
{{- end }}
