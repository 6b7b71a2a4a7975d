# Gives the first container the hook, unless it has its own, and moves it to `done`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment|StatefulSet, labelSelector: samestream=sidecar}
    patch: |
      - {op: copy, from: /spec/template/spec/containers/0, path: /metadata/labels}
      - {op: add, path: /metadata/labels/samestream, value: sidecar}
  - target: {kind: Deployment|StatefulSet, labelSelector: "samestream=sidecar,lifecycle notin (,)"}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/lifecycle, value: {}}
  - target: &left {kind: Deployment|StatefulSet, labelSelector: "samestream=sidecar,name!=samestream-end"}
    patch: |
      - {op: copy, from: /spec/template/spec/containers/0/lifecycle, path: /metadata/labels}
      - {op: add, path: /metadata/labels/samestream, value: sidecar}
  # The five seconds let the Service stop sending.
  - target: {kind: Deployment|StatefulSet, labelSelector: "samestream=sidecar,name!=samestream-end,!preStop"}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/lifecycle/preStop
        value: {httpGet: {path: "/idle?after=5s", port: 7264}}
  - target: *left
    patch: |
      - {op: move, from: /spec/template/spec/containers/0, path: /done/-}
