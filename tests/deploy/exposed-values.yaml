upstream: http://vllm:8000
auth: {secretName: gateway-keys, callers: [chat-app, evaluations]}
config:
  auth:
    keys:
      evaluations: {requests_per_minute: 600}
podLabels: {team: platform, app.kubernetes.io/name: other}
serviceAccount: {create: true, annotations: {role: journal}}
service:
  annotations: {owner: platform}
extraVolumes:
  - {name: extra, secret: {secretName: vllm}}
extraVolumeMounts:
  - {name: extra, mountPath: /etc/extra, readOnly: true}
ingress: {enabled: true, className: nginx, host: llm.example.com, tlsSecretName: llm}
httpRoute:
  enabled: true
  parentRefs: [{name: public}]
