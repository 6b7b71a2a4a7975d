apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [model.yaml]
components:
  - ../../components/pod-monitor  # leave it out without the Prometheus Operator
  - ../../components/beside-model
configMapGenerator:
  - name: samestream
    files: [config.yaml]
    options: {disableNameSuffixHash: true}  # the proxy reloads it, so the pod need not restart
patches:  # a name of its own, for a namespace with several sidecars
  - target: {kind: ConfigMap, name: samestream}
    patch: |
      - {op: replace, path: /metadata/name, value: samestream-xinference}
images:
  - {name: samestream, newName: registry.example.com/samestream}
