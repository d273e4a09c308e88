# The Queue, by which teams share a cluster. docs/queues.md shows how.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.stowage.scheduler
  labels:
    app.kubernetes.io/component: queue-definition
  annotations:
    # Deleting the definition would delete every Queue, so it outlives the installation.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: stowage.scheduler
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Guarantee, type: string, jsonPath: .spec.guarantee}
        - {name: Limit, type: string, jsonPath: .spec.limit, priority: 1}
        - {name: Weight, type: integer, jsonPath: .spec.weight, priority: 1}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Waiting, type: integer, jsonPath: .status.waitingPods, description: Pending pods.}
        - {name: Waiting For, type: string, jsonPath: .status.waiting, priority: 1}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A team's part of the cluster.
          type: object
          x-kubernetes-validations:
            - rule: '!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name'
              message: a queue cannot be its own parent
              fieldPath: .spec.parent
          properties:
            spec:
              type: object
              properties:
                parent:
                  description: The Queue whose guarantee and limit this one shares with its siblings.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                guarantee:
                  description: What the queue can always get. It is lent while idle, and taken back on demand.
                  type: object
                  maxProperties: 64
                  x-kubernetes-validations:
                    - rule: self.all(name, name.matches('^(cpu|memory|pods|ephemeral-storage|hugepages-.+|.+/.+)$'))
                      message: a resource is cpu, memory, pods, ephemeral-storage, hugepages-SIZE, or a name such as nvidia.com/gpu
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    maxLength: 32
                    pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$'
                limit:
                  description: The most that the queue and its descendants may use. A resource that is not named has no limit.
                  type: object
                  maxProperties: 64
                  x-kubernetes-validations:
                    - rule: self.all(name, name.matches('^(cpu|memory|pods|ephemeral-storage|hugepages-.+|.+/.+)$'))
                      message: a resource is cpu, memory, pods, ephemeral-storage, hugepages-SIZE, or a name such as nvidia.com/gpu
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    maxLength: 32
                    pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$'
                weight:
                  description: Its part of what no guarantee covers, beside its siblings' weights. The default is 1.
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 2147483647
                minRuntime:
                  description: Its pods are not evicted for another queue until they have run this long, such as 10m.
                  type: string
                  maxLength: 32
                  pattern: '^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h)){1,3})$'
                  x-kubernetes-validations:
                    - rule: duration(self) <= duration('8760h')
                      message: must be a duration such as 10m or 1h30m, and at most a year
                namespaceSelector:
                  description: The namespaces that may use the queue, besides those whose own label names it.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      maxProperties: 64
                      additionalProperties: {type: string, maxLength: 63}
                    matchExpressions:
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string, minLength: 1, maxLength: 317}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, maxItems: 1000, items: {type: string, maxLength: 63}}
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and Exists and DoesNotExist take none
            status:
              type: object
              properties:
                used:
                  description: What the pods of the queue and of its descendants request, of those that have a node.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                waiting:
                  description: What their pending pods request.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                waitingPods:
                  description: How many of their pods are pending.
                  type: integer
                conditions:
                  description: Ready is false if the queue cannot be used, and its message says why.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
