# In kube-system, these defaults give the same objects as config/deploy.

image:
  # No image is published: build one, push it, and name it here.
  repository: stowage
  # The chart's appVersion if empty.
  tag: ""
imagePullSecrets: []

# A KubeSchedulerConfiguration, as a map or as text: --set-file config=config/profiles/packing.yaml
config: null

# More flags, such as --logging-format=json.
extraArgs: []

# The Lease in kube-system. Releases that serve the same scheduler name must share it.
leaseName: stowage

referee:
  # The webhook that keeps other schedulers out of the room that stowage has given away. See docs/referee.md.
  enabled: true

# The port for probes, metrics and the webhook. The control plane of a private cluster often reaches only 443 and 10250.
securePort: 10259

replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
podAnnotations: {}

podGroupDefinition:
  # Installs the PodGroup definition unless the cluster has one. `helm template`, which Argo CD uses, cannot see the
  # cluster: there, turn this off if something else installs the definition.
  enabled: true

# These two need the Prometheus Operator, and the labels by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

dashboard:
  enabled: false
  # Grafana's sidecar loads the ConfigMaps that have this label.
  labels: {grafana_dashboard: "1"}
