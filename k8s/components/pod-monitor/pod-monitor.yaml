apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: samestream-sidecars
spec:
  selector:
    matchLabels: {samestream: sidecar}
  podMetricsEndpoints:
    - port: ss-admin
