image:
  repository: samestream  # none is published: build deploy/Dockerfile and push it to your registry
  tag: ""  # the chart's appVersion
  pullSecrets: []

# The one backend. For more, use config.backends.
upstream: ""
# Model pods in this namespace. Each entry gets a headless Service, and a backend of its name whose replicas are those
# pods. config.backends.NAME adds settings to it. For example, gpu: {selector: {app: vllm}, port: 8000}
models: {}
# The proxy's configuration file. The chart sets its listeners, the journal's place and size, and the drain.
config:
  workers: 1  # for each further one, add a core and 128Mi to resources
  limits: {memory: 340MB, request_body: 32MB, answer: 64MB}  # within resources.limits.memory

# Variables from Secrets, for ${NAME} in config. For example, HF_TOKEN: {name: hugging-face, key: token}
secretEnv: {}
auth:
  secretName: ""  # a Secret with one entry for each caller
  callers: []  # the names of those entries

journal:
  type: sqlite  # postgresql, which several replicas need; or none
  volumeGi: 4  # of the SQLite volume, or what the database has room for; retention is 75% of it
  persistent: true  # for SQLite: a PersistentVolumeClaim, which outlives the release, rather than an emptyDir
  storageClassName: ""  # block storage; SQLite is unsafe on NFS
  postgresql: {secretName: "", key: url}  # holds postgresql://…

replicas: 1
autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, cpuPercent: 70}
maxUnavailable: 1  # of the PodDisruptionBudget, which exists with several replicas

drainSeconds: 120  # for running requests, at shutdown
drainDelaySeconds: 5  # for the Service to stop sending

# One process uses one core, so the autoscaler adds a replica at about a third of it.
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {cpu: 1, memory: 512Mi}

service: {type: ClusterIP, port: 7263, annotations: {}}
serviceAccount: {create: false, name: "", annotations: {}}

# Neither buffers a stream. Add the controller's or the gateway's pods to networkPolicy.clients.
ingress: {enabled: false, className: "", host: "", tlsSecretName: "", annotations: {}}
httpRoute: {enabled: false, parentRefs: [], hostnames: []}

# For files that config names, such as ca_file, tls and baseline.
extraVolumes: []
extraVolumeMounts: []

# Before an install or upgrade, a Job runs `samestream check` on the new configuration.
configCheck: {enabled: true}

networkPolicy:
  enabled: true
  clients: [{podSelector: {}}]  # this namespace
  monitoring: [{namespaceSelector: {}}]  # who reaches the admin listener: any namespace
  egress: []  # rules for the backends and the database; DNS is added. Empty allows everything

# Both need the Prometheus Operator. `labels` are those that your Prometheus selects by.
podMonitor: {enabled: false, labels: {}}
prometheusRule: {enabled: false, labels: {}}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
