{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "samestream.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "samestream.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- /* A rule with an empty `from` would admit everyone, so it is left out. */}}
  ingress:
    {{- with $policy.clients }}
    - {from: {{ toJson . }}, ports: [{port: 7263}]}
    {{- end }}
    {{- with $policy.monitoring }}
    - {from: {{ toJson . }}, ports: [{port: 7264}]}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
