apiVersion: apps/v1
kind: Deployment
metadata:
  name: xinference
  labels: {samestream: sidecar}
spec:
  selector:
    matchLabels: {app: xinference}
  template:
    metadata:
      labels: {app: xinference}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # or the Service sets XINFERENCE_PORT=tcp://…
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: xinference
          image: xprobe/xinference:v4.1.0
          command: [xinference-local, --host, 0.0.0.0, --port, "9997"]
          env:
            - {name: USER, value: model}  # PyTorch asks for a name, and this user has none
            - {name: HOME, value: /cache}
            - {name: HF_HOME, value: /cache/huggingface}
            - {name: XINFERENCE_HOME, value: /cache/xinference}
          startupProbe: {tcpSocket: {port: 9997}, periodSeconds: 10, failureThreshold: 180}
          readinessProbe: {tcpSocket: {port: 9997}, timeoutSeconds: 5}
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
  name: xinference
  labels: {samestream: sidecar}
spec:
  selector: {app: xinference}
  ports:
    - {name: http, port: 9997}
