apiVersion: apps/v1
kind: Deployment
metadata:
  name: tgi
  labels: {samestream: sidecar}
spec:
  selector:
    matchLabels: {app: tgi}
  template:
    metadata:
      labels: {app: tgi}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # or the Service sets TGI_PORT=tcp://…
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: tgi
          image: text-generation-inference:3.3.5
          args: [--model-id, Qwen/Qwen2.5-7B-Instruct, --port, "8080"]
          env:
            - {name: USER, value: model}  # PyTorch asks for a name, and this user has none
            - {name: HOME, value: /cache}
            - {name: HF_HOME, value: /cache/huggingface}
          startupProbe: {httpGet: {path: /health, port: 8080}, periodSeconds: 10, failureThreshold: 180}
          readinessProbe: {httpGet: {path: /health, port: 8080}, timeoutSeconds: 5}
          resources:
            requests: {cpu: "4", memory: 24Gi}
            limits: {memory: 32Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: tgi
  labels: {samestream: sidecar}
spec:
  selector: {app: tgi}
  ports:
    - {name: http, port: 8080}
