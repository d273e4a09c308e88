# The PodGroup that gangs name in the label scheduling.x-k8s.io/pod-group. Its fields are those of the
# scheduler-plugins project, which may have installed it too.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  labels:
    app.kubernetes.io/component: shared-definition
  annotations:
    # Flux leaves a definition that is there already.
    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent
    # Deleting the definition would delete every PodGroup, so it outlives the installation.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, pgs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Pods that start together or not at all.
          type: object
          properties:
            spec:
              type: object
              properties:
                minMember:
                  description: No member is placed unless this many can be.
                  type: integer
                  format: int32
                  minimum: 0
                minResources:
                  description: No member is placed unless the cluster's free room adds up to this much.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                scheduleTimeoutSeconds:
                  description: How long the gang may hold room while a member waits for a volume or a device.
                  type: integer
                  format: int32
            status:
              type: object
              properties:
                phase:
                  description: Pending, Scheduling, Running, Finished or Failed.
                  type: string
                running: {description: Members that are running., type: integer, format: int32}
                succeeded: {description: Members that ended well., type: integer, format: int32}
                failed: {description: Members that ended badly., type: integer, format: int32}
                occupiedBy: {description: Left to other controllers., type: string}
                scheduleStartTime: {description: Left to other controllers., type: string, format: date-time}
