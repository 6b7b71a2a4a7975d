# The proxy in a model's pod, for everyone who calls the model's Service.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../sidecar]
patches:
  - target: {kind: Deployment|StatefulSet, labelSelector: samestream=sidecar}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          spec:
            initContainers:
              - name: samestream
                env: [{name: SAMESTREAM_HOST, value: 0.0.0.0}]
                ports: [{name: ss-proxy, containerPort: 7263}]
  # A native sidecar gets SIGTERM only after the model has stopped, so the model has to wait for it.
  # The five seconds let the Service stop sending.
  - target: {kind: Deployment|StatefulSet, labelSelector: samestream=sidecar}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/lifecycle
        value: {preStop: {httpGet: {path: "/idle?after=5s", port: 7264}}}
  - target: {kind: Service, labelSelector: samestream=sidecar}
    patch: |
      - {op: add, path: /spec/ports/0/targetPort, value: 7263}
