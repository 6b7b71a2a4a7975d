# A vLLM deployment with everything that a careless patch would break.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  annotations: {owner: platform}
spec:
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm, samestream: sidecar}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000", note: "Any text: even this, or 'this'"}
    spec:
      terminationGracePeriodSeconds: 600
      initContainers:
        - {name: download, image: downloader:1}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.32.0
          ports:
            - {name: http, containerPort: 8000}
          lifecycle:
            postStart: {exec: {command: [warm-up]}}
          resources:
            limits: {cpu: "4", memory: 32Gi}
        - {name: exporter, image: exporter:1}
      volumes:
        - {name: cache, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
  labels: {samestream: sidecar, team: platform}
spec:
  selector: {app: vllm}
  ports:
    - {name: metrics, port: 9400}
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bystander
spec:
  selector:
    matchLabels: {app: other}
  template:
    metadata:
      labels: {app: other}
    spec:
      containers:
        - {name: other, image: other:1}
