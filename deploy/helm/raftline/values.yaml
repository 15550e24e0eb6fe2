image:
  # Build it from deploy/Dockerfile, and push it where the cluster can pull it.
  repository: raftline
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

clusterDomain: cluster.local

# Pods of one role go on different machines: "required", or "preferred" for a cluster with too few.
antiAffinity: required

# The settings that a new cluster starts with, like `num.partitions: 6`. Change them later with
# `raftline cluster config`. default.replication.factor is 3, or broker.replicas if that is less.
clusterConfig: {}

security:
  # TLS and logins. With false, any pod that reaches the nodes can read, write and delete.
  enabled: true
  # A Secret of the release's namespace with tls.crt, tls.key and ca.crt, as cert-manager writes them.
  # docs/deploy.md lists the names that the certificate needs. If empty, the chart makes one and keeps it.
  tlsSecret: ""
  # A Secret whose key `password` is for the first administrator, `admin`, and is used only while there is none.
  # If empty, the chart makes one and keeps it.
  adminSecret: ""

# A Secret with the files that `raftline mirror create --client-config` may name: a Kafka client's properties, and
# its stores. The brokers get it as their --mirror-config-dir. A source with no TLS and no login needs none.
mirrorConfigSecret: ""

# For long retention on small volumes, quick moves and backups. docs/object-store.md has the details.
objectStore:
  # Like s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX. Each cluster needs a prefix of its own.
  url: ""
  # A Secret whose keys become every node's variables, such as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.
  credentialsSecret: ""
  # A ServiceAccount that your cloud ties to a role, in place of keys.
  serviceAccount: ""
  # Whether the nodes may ask the cloud's metadata service for credentials, as Workload Identity on GKE needs.
  instanceCredentials: false

# Creates a PodMonitor, which needs the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}
  # With security: a Secret with the `username` and `password` of a user who may describe the cluster.
  loginSecret: ""

controller:
  # A later change also needs `raftline quorum add` or `raftline quorum remove`.
  replicas: 3
  # Flags of `raftline controller`, without the dashes.
  settings:
    log-format: json
  storage:
    size: 4Gi
    # The cluster's default, if empty.
    className: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

broker:
  # Before lowering this, run `raftline cluster drain` on the highest ids.
  replicas: 3
  # Flags of `raftline broker`, without the dashes.
  settings:
    log-format: json
  storage:
    size: 100Gi
    className: ""
  resources:
    requests: {cpu: "1", memory: 2Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
