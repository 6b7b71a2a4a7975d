# The proxy in a model's pod, for everyone who calls the model's Service. ../sidecar explains `saved`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../sidecar, containers]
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
                  - {name: SAMESTREAM_HOST, value: 0.0.0.0}
                  - {name: SAMESTREAM_STATUS_ROUTES, value: "/health,/ping,/version,/load,/info,/status,/metrics"}
                ports: [{name: ss-proxy, containerPort: 7263}]
                resources: {requests: {cpu: "1"}}  # equal to its limit, so that a Guaranteed pod stays Guaranteed

  # Without a labelled Service, all traffic would bypass the proxy. `transformers` below looks for this former name.
  - target: &exposed {kind: Service|Deployment|StatefulSet, labelSelector: samestream=sidecar}
    patch: |
      - {op: copy, from: /metadata/name, path: /saved}
  - target: &services {kind: Service, labelSelector: samestream=sidecar}
    patch: &mark |
      - {op: replace, path: /metadata/name, value: label-the-model's-Service-with-samestream=sidecar}
  - target: {kind: Deployment|StatefulSet, labelSelector: "samestream=sidecar,samestream/service=elsewhere"}
    patch: *mark
  - target: *exposed
    patch: |
      - {op: move, from: /saved, path: /metadata/name}

  # The Service's port `http` goes to the proxy. Without one, its first port does, if that is clearly the API.
  # Three fillers make sure that there are four ports to ask about.
  - target: *services
    patch: |
      - {op: move, from: /metadata/labels, path: /saved}
      - {op: add, path: /spec/ports/-, value: {name: filler}}
      - {op: add, path: /spec/ports/-, value: {name: filler}}
      - {op: add, path: /spec/ports/-, value: {name: filler}}
      - {op: copy, from: /spec/ports/0, path: /metadata/labels}
      - {op: add, path: /metadata/labels/samestream, value: sidecar}
      - {op: copy, from: /spec/ports/1/name, path: /metadata/labels/second}
      - {op: copy, from: /spec/ports/2/name, path: /metadata/labels/third}
      - {op: copy, from: /spec/ports/3/name, path: /metadata/labels/fourth}
  - target:
      kind: Service
      labelSelector: >-
        samestream=sidecar, second!=http, third!=http, fourth!=http,
        name in (metrics, http-metrics, https-metrics, tcp-metrics, prometheus, prom, monitoring, telemetry, admin, grpc)
    patch: &unclear |
      - {op: test, path: "/samestream: the Service's first port may not be the model's API; name the API's port http", value: 1}
  - target:
      kind: Service
      labelSelector: >-
        samestream=sidecar, second notin (http, filler), third!=http, fourth!=http, name notin (http, api, http-api, openai)
    patch: *unclear
  - target: {kind: Service, labelSelector: "samestream=sidecar,second!=http,third!=http,fourth!=http"}
    patch: |
      - {op: add, path: /spec/ports/0/targetPort, value: 7263}
  - target: {kind: Service, labelSelector: "samestream=sidecar,second=http"}
    patch: |
      - {op: add, path: /spec/ports/1/targetPort, value: 7263}
  - target: {kind: Service, labelSelector: "samestream=sidecar,third=http"}
    patch: |
      - {op: add, path: /spec/ports/2/targetPort, value: 7263}
  - target: {kind: Service, labelSelector: "samestream=sidecar,fourth=http"}
    patch: |
      - {op: add, path: /spec/ports/3/targetPort, value: 7263}
  - target: *services
    patch: |
      - {op: remove, path: /spec/ports/-1}
      - {op: remove, path: /spec/ports/-1}
      - {op: remove, path: /spec/ports/-1}
      - {op: move, from: /saved, path: /metadata/labels}

# This changes nothing. It is the only built-in transformer that fails without a match and allows several.
transformers:
  - |
    apiVersion: builtin
    kind: ReplicaCountTransformer
    metadata: {name: needs-a-service}
    replica: {name: label-the-model's-Service-with-samestream=sidecar}
    fieldSpecs: [{path: unused}]
