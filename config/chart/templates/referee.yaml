{{- if .Values.referee.enabled }}
{{- $name := include "stowage.refereeName" . }}
# The leader fills this in. It has no `webhooks` here, so an upgrade changes nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "stowage.metadata" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "stowage.refereeMetadata" . | nindent 2 }}
spec:
  selector: {{- include "stowage.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: https}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "stowage.refereeMetadata" . | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "stowage.refereeMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- /* The policy is the kustomization's, with this release's names in the place of its own. */}}
{{- $policy := include "stowage.file" (list . "policy.yaml") }}
{{- $policy = replace "resourceNames: [stowage]" (printf "resourceNames: [%q]" .Release.Name) $policy }}
{{- $policy = replace "stowage-referee" $name $policy }}
{{- $policy = replace ":kube-system:stowage'" (printf ":%s:%s'" .Release.Namespace .Release.Name) $policy }}
{{- $policy = replace "'kube-system'" (squote .Release.Namespace) $policy }}
{{- range splitList "\n---\n" $policy }}
---
{{ set (fromYaml .) "metadata" (include "stowage.refereeMetadata" $ | fromYaml) | toYaml }}
{{- end }}
{{- end }}
