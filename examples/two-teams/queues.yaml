# Each team is guaranteed half of the GPUs, and may borrow the other half while it is idle.
apiVersion: stowage.scheduler/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  guarantee: {nvidia.com/gpu: 16}
---
apiVersion: stowage.scheduler/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  guarantee: {nvidia.com/gpu: 16}
---
# The pods of a namespace go to the queue that its label names.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {stowage.scheduler/queue: vision}
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
  labels: {stowage.scheduler/queue: speech}
