apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: stowage
    plugins:
      multiPoint:
        enabled: [{name: Tariffs, weight: 2}]
    pluginConfig:
      - name: Tariffs
        args:
          siteLabel: example.com/site
          defaultPrice: 50
