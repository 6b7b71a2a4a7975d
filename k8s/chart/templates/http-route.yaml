{{- with .Values.httpRoute }}
{{- if .enabled }}
{{- if not .parentRefs }}{{ fail "a route needs httpRoute.parentRefs" }}{{ end }}
{{- if $.Values.config.tls }}{{ fail "the route would send plain HTTP to the TLS port: remove config.tls, or write your own route with a BackendTLSPolicy" }}{{ end }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "samestream.metadata" $ | nindent 2 }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  hostnames: {{ toJson .hostnames }}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /v1}  # not /metrics, which needs no key
      timeouts: {request: 0s}  # none, because a gateway's default would cut a long stream
      backendRefs:
        - {name: {{ include "samestream.name" $ }}, port: {{ $.Values.service.port }}}
{{- end }}
{{- end }}
