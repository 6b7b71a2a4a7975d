# What both sidecars share. Use beside-app or beside-model, which include it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: container.yaml
    target: {kind: Deployment|StatefulSet, labelSelector: samestream=sidecar}
