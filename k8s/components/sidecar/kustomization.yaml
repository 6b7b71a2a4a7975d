# What both sidecars share. Use beside-app or beside-model, which include it.
#
# Kustomize has no conditions, but a patch can select by labels. So these components keep a workload's labels in
# `saved`, copy the part that they ask about into `labels`, and put the real labels back at the end.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [workload]
patches:
  - target: &labelled {kind: Deployment|StatefulSet, labelSelector: samestream=sidecar}
    patch: |
      - {op: remove, path: /saved}

  # A pod can mount only a ConfigMap of its own namespace, and a PodMonitor looks only in its own.
  - target: &companions {kind: ConfigMap|PodMonitor, name: samestream|samestream-sidecars}
    patch: |
      - {op: copy, from: /metadata, path: /saved}
      - {op: move, from: /workload, path: /metadata/labels}
  - target: {kind: ConfigMap|PodMonitor, name: samestream|samestream-sidecars, labelSelector: namespace}
    patch: |
      - {op: copy, from: /metadata/labels/namespace, path: /saved/namespace}
  - target: *companions
    patch: |
      - {op: move, from: /saved, path: /metadata}

  - {target: *labelled, path: container.yaml}

  # The grace period has to cover timeouts.drain (120s) and the journal's flush (10s). A longer one stays.
  - target: *labelled
    patch: |
      - {op: move, from: /metadata/labels, path: /saved}
      - {op: copy, from: /spec/template/spec, path: /metadata/labels}
      - {op: add, path: /metadata/labels/samestream, value: sidecar}
  - target: {kind: Deployment|StatefulSet, labelSelector: "samestream=sidecar,!terminationGracePeriodSeconds"}
    patch: &grace |
      - {op: add, path: /spec/template/spec/terminationGracePeriodSeconds, value: 150}
  - target: {kind: Deployment|StatefulSet, labelSelector: "samestream=sidecar,terminationGracePeriodSeconds<150"}
    patch: *grace

  # Prometheus's annotations name only one port, so a pod that has them keeps its own.
  - target: *labelled
    patch: |
      - {op: copy, from: /spec/template/metadata/annotations, path: /metadata/labels}
      - {op: add, path: /metadata/labels/samestream, value: sidecar}
  - target:
      kind: Deployment|StatefulSet
      labelSelector: samestream=sidecar,!prometheus.io/scrape,!prometheus.io/port,!prometheus.io/path
    patch: |
      - {op: add, path: /spec/template/metadata/annotations/prometheus.io~1scrape, value: "true"}
      - {op: add, path: /spec/template/metadata/annotations/prometheus.io~1port, value: "7264"}

  - target: *labelled
    patch: |
      - {op: move, from: /saved, path: /metadata/labels}
