# A native sidecar gets SIGTERM only after the other containers have stopped, so the model has to wait for it.
# Nothing says which container is the model, so each one waits. Kustomize has no loops, so one step is listed eight times.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - begin
  - next
  - next
  - next
  - next
  - next
  - next
  - next
  - next
patches:
  - target: &labelled {kind: Deployment|StatefulSet, labelSelector: samestream=sidecar}
    patch: |
      - {op: copy, from: /spec/template/spec/containers/0/name, path: /metadata/labels/next}
  - target: {kind: Deployment|StatefulSet, labelSelector: "samestream=sidecar,next!=samestream-end"}
    patch: |
      - {op: test, path: "/samestream: a pod may have at most eight containers", value: 1}
  - target: *labelled
    patch: |
      - {op: move, from: /done, path: /spec/template/spec/containers}
      - {op: move, from: /saved, path: /metadata/labels}
