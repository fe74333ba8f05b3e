image:
  # No image is published: build the Dockerfile and name your own registry here.
  repository: lahar
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One leads and the others stand by. All of them serve the webhooks.
replicas: 2

# The values of a pod's schedulerName that are Lahar's. The first is the default for Jobs.
schedulerNames: [volcano]

scheduler:
  enabled: true
  defaultQueue: default
  # In the release's namespace. Edits to it take effect at once.
  configMap: volcano-scheduler-configmap
  # The text of volcano-scheduler.conf. If it is empty, a ConfigMap that exists is left alone.
  config: ""
  # Start without the plugins that Lahar lacks, such as a vendor's, and warn of them.
  skipUnknownPlugins: false
  # Where deviceshare finds MIG geometries and vNPUs. Lahar gets a Role to read it, unless empty.
  geometriesConfigMap: kube-system/volcano-vgpu-device-config

controllers:
  enabled: true
  # The same for volcano-controller.conf, which turns on HyperNode discovery.
  configMap: volcano-controller-configmap
  config: ""

# Those that exist already are left alone. `helm template` cannot see them: set false there.
createCrds: true
createConfigMaps: true

# Extend Kubernetes' view, edit and admin roles to Volcano's kinds.
createUserRoles: true

# Run `lahar pod untrack` once the controllers are uninstalled or switched off.
untrackHook: true

webhook:
  enabled: true
  failurePolicy: Fail
  exemptNamespaces: [kube-system, volcano-system]
  # Each of these three adds a webhook on pods. This one sees every pod, of any scheduler.
  resourceGroups: false
  # In the release's namespace, with the key volcano-admission.conf. The chart does not make it.
  admissionConfigMap: volcano-admission-configmap
  queueAllocationGate: false
  namespaceQueues: false

# `lahar record`, which keeps the cluster's history. It only reads the cluster.
recorder:
  enabled: false
  # Remove what ended longer ago than this.
  keep: 400d
  # A Secret in the release's namespace with a postgresql:// URL. With no name, SQLite is used.
  databaseSecret:
    name: ""
    key: url
  # For SQLite. The claim that the chart makes outlives the release.
  volume:
    size: 10Gi
    storageClassName: ""
    existingClaim: ""
  extraArgs: []
  resources:
    requests:
      cpu: 200m
      memory: 512Mi

# Put dashboard.json in a ConfigMap for Grafana's sidecar.
createDashboard: false

# More flags for `lahar run`.
extraArgs: []

resources:
  requests:
    cpu: "1"
    memory: 1Gi
# On OpenShift, which chooses the ids itself, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
# Empty means that replicas prefer different nodes.
affinity: {}
podLabels: {}
podAnnotations: {}
