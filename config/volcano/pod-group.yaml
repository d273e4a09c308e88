# Volcano's PodGroup, for a cluster that has no Volcano and whose operators make one. See docs/operators.md.
# Neither install brings it. Use `kubectl create`, which leaves Volcano's own definition alone if it is there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Pods that start together or not at all.
          type: object
          properties:
            spec:
              type: object
              # A field that was pruned could not be refused, and an operator would write it again and again.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                minMember:
                  description: No member is placed unless this many can be. 0 counts as 1.
                  type: integer
                  format: int32
                  minimum: 0
                minTaskMember:
                  description: How many of those must have each value of the annotation volcano.sh/task-spec.
                  type: object
                  additionalProperties: {type: integer, format: int32, minimum: 0}
                minResources:
                  description: No member is placed unless the cluster's free room adds up to this much.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                queue: {description: The name of the group's queue., type: string}
                priorityClassName: {description: Not read. The priorities of the pods count., type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase:
                  description: Inqueue, Running or Completed.
                  type: string
                running: {description: Members that are running., type: integer, format: int32}
                succeeded: {description: Members that ended well., type: integer, format: int32}
                failed: {description: Members that ended badly., type: integer, format: int32}
