# helm upgrade --install gateway k8s/chart -f k8s/examples/gateway-values.yaml
image: {repository: registry.example.com/samestream}
models:
  gpu: {selector: {app: vllm}, port: 8000}
config:
  auth:
    keys:
      evaluations: {max_concurrency: 4, tokens_per_minute: 2000000}  # its key comes from auth.callers
  backends:
    gpu:
      api_key: ${VLLM_API_KEY}
secretEnv:
  VLLM_API_KEY: {name: vllm, key: api-key}
auth: {secretName: gateway-keys, callers: [chat-app, evaluations]}
journal:
  type: postgresql
  volumeGi: 50
  postgresql: {secretName: journal}
autoscaling: {enabled: true}
networkPolicy:
  egress:
    - to: [{podSelector: {}}]
podMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}}
