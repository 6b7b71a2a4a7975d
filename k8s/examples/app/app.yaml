apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
  labels: {samestream: sidecar}
spec:
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: registry.example.com/your-app:1.0
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:7263/v1"}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
