{{- /* Unlike a file in crds/, a template also arrives with an upgrade. A definition that others made is left alone. */}}
{{- range $file, $enabled := dict "pod-group.yaml" .Values.podGroupDefinition.enabled "queue.yaml" true }}
{{- if $enabled }}
{{- $definition := include "stowage.file" (list $ $file) | fromYaml }}
{{- $existing := lookup $definition.apiVersion $definition.kind "" $definition.metadata.name }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $existing }}
{{- if or (not $existing) (and (eq $release $.Release.Name) (eq $namespace $.Release.Namespace)) }}
{{- $_ := merge $definition.metadata.labels (include "stowage.labels" $ | fromYaml) }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
{{- end }}
