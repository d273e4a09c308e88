# For operators that send their pods to Volcano. Use it only if Volcano is not installed, or the two would race for
# every such pod. It needs config/volcano/pod-group.yaml.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: stowage
  # A profile of this name also sets the phase Inqueue on Volcano's PodGroups that have no pod yet.
  - schedulerName: volcano
