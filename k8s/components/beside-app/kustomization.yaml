# The proxy in an app's pod, for that app alone: its base_url is http://127.0.0.1:7263/v1.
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
                env: [{name: SAMESTREAM_HOST, value: 127.0.0.1}]
