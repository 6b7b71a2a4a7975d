# A journal that outlives the pod. List it after beside-app or beside-model.
# It needs a Secret called samestream-journal, whose `url` is postgresql://…
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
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
                env:
                  - name: SAMESTREAM_JOURNAL
                    valueFrom: {secretKeyRef: {name: samestream-journal, key: url}}
