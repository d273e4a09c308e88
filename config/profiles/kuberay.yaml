# For KubeRay with --batch-scheduler=scheduler-plugins, which gives every Ray pod the second name below. Use it only if
# the scheduler-plugins project's scheduler is not installed, or the two would race for every such pod.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: stowage
  - schedulerName: scheduler-plugins-scheduler
