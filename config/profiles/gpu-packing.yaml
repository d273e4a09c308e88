# For GPU clusters. Packing alone strands GPUs on nodes whose CPU or memory has run out, so here it only breaks ties.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: stowage
    plugins:
      score:
        enabled:
          - {name: Expressions, weight: 20}
          - {name: NodeResourcesBalancedAllocation, weight: 10}
          - {name: NodeResourcesFit, weight: 1}
    pluginConfig:
      # A pod that needs no GPU takes a GPU node only if no other fits.
      - name: Expressions
        args:
          scores:
            - expression: >-
                'nvidia.com/gpu' in node.status.allocatable
                && node.status.allocatable['nvidia.com/gpu'].isGreaterThan(quantity('0')) ? 0 : 100
      # A node's CPU, memory and GPUs should run out together.
      - name: NodeResourcesBalancedAllocation
        args:
          resources: [{name: cpu}, {name: memory}, {name: nvidia.com/gpu}]
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources: [{name: nvidia.com/gpu}]
