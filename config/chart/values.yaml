# These defaults give the same objects as config/deploy.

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

replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
podAnnotations: {}

serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  labels: {}
