apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment|StatefulSet, labelSelector: samestream=sidecar}
    patch: |
      - {op: copy, from: /metadata/labels, path: /saved}
      - {op: add, path: /done, value: []}
      - {op: add, path: /spec/template/spec/containers/-, value: {name: samestream-end}}
