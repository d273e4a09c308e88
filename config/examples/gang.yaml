# Three workers that start together or not at all. A cluster needs config/crds, which both installs bring.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: train}
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 3
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
    spec:
      schedulerName: stowage
      restartPolicy: Never
      containers:
        - name: worker
          image: python:3.13
          resources:
            requests: {cpu: "3", memory: 8Gi}
