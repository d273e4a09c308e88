{{- define "stowage.labels" -}}
app.kubernetes.io/name: stowage
{{- end }}

{{- define "stowage.selector" -}}
{{ include "stowage.labels" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "stowage.metadata" -}}
name: {{ .Release.Name | quote }}
labels: {{- include "stowage.labels" . | nindent 2 }}
{{- end }}

{{- define "stowage.namespacedMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "stowage.metadata" . }}
{{- end }}

{{- define "stowage.refereeName" -}}
{{ .Release.Name }}-referee
{{- end }}

{{- define "stowage.refereeMetadata" -}}
name: {{ include "stowage.refereeName" . | quote }}
labels: {{- include "stowage.labels" . | nindent 2 }}
{{- end }}

{{- define "stowage.config" -}}
{{ if kindIs "string" .Values.config }}{{ .Values.config }}{{ else }}{{ toYaml .Values.config }}{{ end }}
{{- end }}

{{- /* The text of a file in files/, given the root context and its name. Helm itself takes a missing file for empty. */}}
{{- define "stowage.file" -}}
{{- $path := printf "files/%s" (last .) -}}
{{ (first .).Files.Get $path | required (printf "the chart lacks %s" $path) }}
{{- end }}
