# Scrapes the sidecars, on a cluster with the Prometheus Operator.
# List it before beside-app or beside-model, which give it the workload's namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [pod-monitor.yaml]
