# cpushare's own configuration file, less its `version` (docs/configuration.md).
config: {}

# Change nothing, with read access only, and report what cpushare would do to the cluster's pods.
dryRun: false

# One replica leads. The others serve the webhook and stand by.
replicas: 2

image:
  repository: cpushare
  # Empty means the chart's appVersion, with "-cuda" after it when gpu.enabled.
  tag: ""
  # "sha256:..." takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

logLevel: info
extraArgs: []
extraEnv: []
resources:
  requests: {cpu: 500m, memory: 512Mi}

kubeScheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Empty means the cluster's own version.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Solve on an NVIDIA GPU. Each replica takes one, and needs the image built with DEVICE=cuda.
gpu:
  enabled: false
  resource: nvidia.com/gpu
  runtimeClassName: ""

# Keep the pods that opt in on a dedicated pool of nodes.
nodePool:
  # The labels of the pool's nodes. Empty means every node.
  labels: {}
  # Added to each pod that opts in, for the taints that keep other pods off the pool.
  tolerations: []

webhook:
  # selfSigned: cpushare makes a certificate, and may patch its own webhook configuration to have it trusted.
  # certManager: cert-manager issues and renews it.
  # external: you supply the TLS Secret cpushare-webhook and webhook.caBundle.
  certificate: selfSigned
  # For certManager. Empty means a self-signing Issuer of the chart's own.
  issuerRef: {}
  # For external: the authority's certificate, as PEM.
  caBundle: ""

monitoring:
  # Labels for the three objects below, as your Prometheus and Grafana select them.
  labels: {}
  serviceMonitor: {enabled: false, interval: 30s}
  alerts: {enabled: false}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: {enabled: false}
  # NetworkPolicy peers: only these reach the metrics. Empty means all, and a team's pod is shown only its own namespace.
  allowFrom: []

# Give cpushare's Leases and its other requests the API server's priority levels that the default scheduler has.
flowSchemas: true

# On uninstall, and on a change to dryRun, a Job removes the gates and gives pods their requests back.
restore:
  enabled: true
  # How long the Job goes on while some pods have no room.
  waitSeconds: 0
  # Argo CD cannot tell that cpushare was live. Set this with dryRun when it was, to run the Job at each sync.
  inDryRun: false

# Where cpushare's own pods run.
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Empty means that the replicas prefer different nodes and zones.
affinity: {}
# Empty means a PriorityClass of the chart's own, above every workload's, which never preempts.
# Yours needs `preemptionPolicy: Never` too, or an upgrade on a full cluster evicts pods.
priorityClassName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
