# Six replicas, spread over the zones.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 6
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: stowage
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: web}
      containers:
        - name: web
          image: nginx:1.29
          resources:
            requests: {cpu: 500m, memory: 512Mi}
---
# Three replicas, each of which needs a local disk of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      schedulerName: stowage
      containers:
        - name: db
          image: postgres:17
          resources:
            requests: {cpu: "2", memory: 8Gi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: local
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
# Too large for the plain nodes, and it does not tolerate the GPU node's taint.
apiVersion: v1
kind: Pod
metadata: {name: report}
spec:
  schedulerName: stowage
  containers:
    - name: report
      image: python:3.13
      resources:
        requests: {cpu: "16", memory: 16Gi}
