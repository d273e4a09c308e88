# For batch work: fills nodes one by one, so that an autoscaler can remove the empty ones.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: stowage
    plugins:
      score:
        # It prefers an empty node for any pod whose CPU and memory are out of the nodes' proportion.
        disabled: [{name: NodeResourcesBalancedAllocation}]
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
      # The default spreading of replicas would outweigh the packing. A pod's own constraints still hold.
      - name: PodTopologySpread
        args:
          defaultingType: List
