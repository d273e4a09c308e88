apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: stowage
    plugins:
      multiPoint:
        enabled: [{name: GpuQuota}]
    pluginConfig:
      - name: GpuQuota
        args: {gpusPerNamespace: 4}
