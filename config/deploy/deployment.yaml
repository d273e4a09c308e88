apiVersion: apps/v1
kind: Deployment
metadata:
  name: stowage
spec:
  # One leads. The other keeps warm caches, and takes over when the lease is free.
  replicas: 2
  selector:
    matchLabels: &selector
      app.kubernetes.io/name: stowage
      app.kubernetes.io/instance: stowage
  template:
    metadata:
      labels: *selector
    spec:
      serviceAccountName: stowage
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: *selector
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: stowage
          image: stowage
          args:
            - --leader-elect=true
            - --leader-elect-resource-namespace=kube-system
            - --leader-elect-resource-name=stowage
          ports:
            - name: https
              containerPort: 10259
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stowage
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stowage
      app.kubernetes.io/instance: stowage
