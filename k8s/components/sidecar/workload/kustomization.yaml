# Finds the labelled workload, and tells the ConfigMap and the PodMonitor about it.
# ../kustomization.yaml explains `saved`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # A label on the pod template alone counts too.
  - target: &workloads {group: apps, kind: Deployment|StatefulSet}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      spec: {template: {metadata: {labels: {}}}}  # a kustomization may add them only later
  - target: *workloads
    patch: |
      - {op: copy, from: /metadata, path: /saved}
      - {op: copy, from: /spec/template/metadata/labels, path: /metadata/labels}
  - target: &labelled {kind: Deployment|StatefulSet, labelSelector: samestream=sidecar}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      saved: {labels: {samestream: sidecar}}
  - target: *workloads
    patch: |
      - {op: move, from: /saved, path: /metadata}

  # A replacement finds its source only by a name, which may be a former one. Kustomize shows it if there is no match.
  - target: *labelled
    patch: |
      - {op: copy, from: /metadata, path: /saved}
      - {op: replace, path: /metadata/name, value: label-exactly-one-Deployment-or-StatefulSet-with-samestream=sidecar}
  - target: *labelled
    patch: |
      - {op: copy, from: /saved/name, path: /metadata/name}
replacements:
  - source: {name: label-exactly-one-Deployment-or-StatefulSet-with-samestream=sidecar, fieldPath: saved}
    targets:
      - {select: {kind: ConfigMap, name: samestream}, fieldPaths: [workload], options: {create: true}}
      - {select: {kind: PodMonitor, name: samestream-sidecars}, fieldPaths: [workload], options: {create: true}}
