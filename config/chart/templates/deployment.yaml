apiVersion: apps/v1
kind: Deployment
metadata: {{- include "stowage.namespacedMetadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "stowage.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "stowage.selector" . | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- if .Values.config }}
      {{- /* The configuration is read once, so a change must replace the pods. */}}
      {{- $_ := set $annotations "checksum/config" (include "stowage.config" . | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "stowage.selector" . | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: stowage
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args:
            - --leader-elect=true
            - --leader-elect-resource-namespace=kube-system
            - --leader-elect-resource-name={{ .Values.leaseName }}
            {{- if ne (int .Values.securePort) 10259 }}
            - --secure-port={{ .Values.securePort }}
            {{- end }}
            {{- if .Values.referee.enabled }}
            - --webhook-configuration={{ .Release.Name }}
            - --webhook-service={{ .Release.Namespace }}/{{ include "stowage.refereeName" . }}
            - --advertise-address=$(POD_IP)
            {{- end }}
            {{- if .Values.config }}
            - --config=/etc/stowage/config.yaml
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if .Values.referee.enabled }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          {{- end }}
          ports:
            - name: https
              containerPort: {{ .Values.securePort }}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            periodSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if .Values.config }}
          volumeMounts:
            - {name: config, mountPath: /etc/stowage, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "stowage.namespacedMetadata" . | nindent 2 }}
data:
  config.yaml: {{ include "stowage.config" . | toJson }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "stowage.namespacedMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "stowage.selector" . | nindent 6 }}
