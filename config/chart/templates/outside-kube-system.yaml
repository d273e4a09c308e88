{{- if ne .Release.Namespace "kube-system" }}
# Only the accounts of kube-system get the API server's priority level for leases by default. Without it, a renewal
# would wait in one queue with the scheduler's own bindings, and a backlog could cost it the lease.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "stowage.metadata" . | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  # The same as the built-in workload-leader-election, and ahead of service-accounts at 9000.
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [kube-system], verbs: [get, create, update]}
{{- if hasPrefix "system-" (default "" .Values.priorityClassName) }}
---
# GKE admits pods of the system priority classes only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "stowage.namespacedMetadata" . | nindent 2 }}
spec:
  # The quota counts the namespace's other pods of this class too, and must not hold them back.
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
{{- end }}
