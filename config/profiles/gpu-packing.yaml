# For any cluster with GPUs or other accelerators. Small pods gather, whole nodes and racks stay free for gangs, and no
# GPU is stranded for want of CPU or memory. Other pods keep away from free GPUs, and fill nodes one by one.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: stowage
    plugins:
      score:
        enabled:
          - {name: Fragmentation, weight: 10}
          # What a pod asks for keeps the weight against packing that it has by default.
          - {name: TaintToleration, weight: 30}
          - {name: NodeAffinity, weight: 20}
          - {name: PodTopologySpread, weight: 20}
          - {name: InterPodAffinity, weight: 20}
          - {name: DynamicResources, weight: 20}
        # It prefers an empty node for any pod whose CPU and memory are out of the nodes' proportion.
        disabled: [{name: NodeResourcesBalancedAllocation}]
    pluginConfig:
      # With its weight of 1, it only breaks ties.
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
      # The default spreading of replicas would outweigh the packing. A pod's own constraints still hold.
      - name: PodTopologySpread
        args:
          defaultingType: List
