apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  labels: {samestream: sidecar}
spec:
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # or the Service sets VLLM_PORT=tcp://…
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.32.0
          args: [Qwen/Qwen2.5-7B-Instruct, --port, "8000"]
          env:
            - {name: USER, value: model}  # PyTorch asks for a name, and this user has none
            - {name: HOME, value: /cache}
            - {name: HF_HOME, value: /cache/huggingface}
          startupProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 10, failureThreshold: 180}
          readinessProbe: {httpGet: {path: /health, port: 8000}, timeoutSeconds: 5}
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
  name: vllm
  labels: {samestream: sidecar}
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000}
