# Either pod would fit in what is left of the quota of `speech`, but not both.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: pair, namespace: speech}
spec: {minMember: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: pair-0, namespace: speech, labels: {scheduling.x-k8s.io/pod-group: pair}}
spec:
  schedulerName: stowage
  containers:
    - {name: main, image: "example.invalid/train:1", resources: {limits: {nvidia.com/gpu: 2}}}
---
apiVersion: v1
kind: Pod
metadata: {name: pair-1, namespace: speech, labels: {scheduling.x-k8s.io/pod-group: pair}}
spec:
  schedulerName: stowage
  containers:
    - {name: main, image: "example.invalid/train:1", resources: {limits: {nvidia.com/gpu: 2}}}
