image:
  # Build it from deploy/Dockerfile, and push it where the cluster can pull it.
  repository: raftline
  # The chart's appVersion, if empty.
  tag: ""
  # Like sha256:..., which takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

clusterDomain: cluster.local

# Pods of one role go on different machines: "required", or "preferred" for a cluster with too few.
antiAffinity: required

zones:
  # Each broker takes its machine's zone as its rack. This needs a ClusterRole that may read Nodes.
  enabled: true
  label: topology.kubernetes.io/zone
  # Pods of one role are spread evenly over zones. With "required", a pod that would upset that stays Pending.
  spread: preferred

# For every object and every pod.
commonLabels: {}

# The nodes run as this ServiceAccount. They get no token for Kubernetes' API.
serviceAccount:
  # An existing one. If empty, the chart makes one with these annotations, which may tie it to a cloud's role.
  name: ""
  annotations: {}

# For clients outside Kubernetes: a Service for each broker, and one to start from. It needs security.
external:
  # LoadBalancer or NodePort. If empty, nothing is reachable from outside.
  type: ""
  # Clients start at bootstrap.DOMAIN, and are sent on to broker-0.DOMAIN and so on.
  domain: ""
  # Of the load balancers.
  port: 9094
  # With NodePort, this is the bootstrap's port, and the brokers have those after it.
  firstNodePort: 31090
  # A Secret with tls.crt and tls.key for *.DOMAIN. If empty, the chart makes one, with an authority of its own.
  tlsSecret: ""
  # The addresses that may connect, like 203.0.113.0/24. Only load balancers can enforce that.
  sourceRanges: []
  annotations: {}

networkPolicy:
  enabled: false
  # Who may reach the brokers, as a NetworkPolicy's `from`. If empty, every pod of the release's namespace.
  clients: []
  # Who may reach every node, such as Prometheus.
  monitors: []

# The pod that carries out rolling updates.
roller:
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector: {}
  tolerations: []

# The settings that a new cluster starts with, like `num.partitions: 6`. Change them later with
# `raftline cluster config`. default.replication.factor is 3, or broker.replicas if that is less.
clusterConfig: {}

security:
  # TLS and logins. With false, any pod that reaches the nodes can read, write and delete.
  enabled: true
  # A Secret of the release's namespace with tls.crt, tls.key and ca.crt, as cert-manager writes them.
  # docs/kubernetes.md lists the names that the certificate needs. If empty, the chart makes one and keeps it.
  tlsSecret: ""
  # A Secret whose key `password` is for the first administrator, `admin`, and is used only while there is none.
  # If empty, the chart makes one and keeps it.
  adminSecret: ""
  # Secures an open release with no downtime. Upgrade with this and `enabled` true, move the clients to TLS, and
  # upgrade again with this false. Meanwhile, whoever connects without TLS needs no login and has every right.
  allowPlaintext: false
  # A Secret whose key ca.crt has further authorities, such as your company's. Their certificates are never a node's.
  userCaSecret: ""
  # A Secret whose key crl.pem has lists of revoked certificates. The nodes take a new one with no restart.
  crlSecret: ""
  # Take the tokens of an OpenID Connect provider. The other --oidc flags go in both roles' `settings`.
  oidc:
    # Like https://login.example.com/realms/main.
    issuer: ""
    # A token must be for this audience, or for one of several with commas between them.
    audience: ""
    # The console's client id at the provider. With it, the console sends browsers there to log in.
    consoleId: ""

# A Secret with the files that `raftline mirror create --client-config` may name: a Kafka client's properties, and
# its stores. The brokers get it as their --mirror-config-dir. A source with no TLS and no login needs none.
mirrorConfigSecret: ""

# For long retention on small volumes, quick moves and backups. docs/object-store.md has the details.
objectStore:
  # Like s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX. Each cluster needs a prefix of its own.
  url: ""
  # A Secret whose keys become every node's variables, such as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.
  credentialsSecret: ""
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
  podLabels: {}
  priorityClassName: ""
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  # Each of its keys replaces the chart's own, and so do the constraints.
  affinity: {}
  topologySpreadConstraints: []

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
  podLabels: {}
  priorityClassName: ""
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  affinity: {}
  topologySpreadConstraints: []
