# The node has room for every pod, but the two of `vision` would hold 6 GPUs between them.
apiVersion: v1
kind: Node
metadata: {name: trainer}
status:
  allocatable: {cpu: "64", pods: "110", nvidia.com/gpu: "16"}
---
apiVersion: v1
kind: Pod
metadata: {name: first, namespace: vision}
spec:
  schedulerName: stowage
  containers:
    - {name: main, image: "example.invalid/train:1", resources: {limits: {nvidia.com/gpu: 3}}}
---
apiVersion: v1
kind: Pod
metadata: {name: second, namespace: vision}
spec:
  schedulerName: stowage
  containers:
    - {name: main, image: "example.invalid/train:1", resources: {limits: {nvidia.com/gpu: 3}}}
---
apiVersion: v1
kind: Pod
metadata: {name: other, namespace: speech}
spec:
  schedulerName: stowage
  containers:
    - {name: main, image: "example.invalid/train:1", resources: {limits: {nvidia.com/gpu: 2}}}
