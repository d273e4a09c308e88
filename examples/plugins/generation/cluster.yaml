# Without the plugin, both pods would go to the larger node.
apiVersion: v1
kind: Node
metadata:
  name: old
  labels: {example.com/generation: "5"}
status:
  allocatable: {cpu: "64", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: new
  labels: {example.com/generation: "7"}
status:
  allocatable: {cpu: "2", pods: "110"}
---
apiVersion: v1
kind: Pod
metadata:
  name: modern
  annotations: {example.com/min-generation: "7"}
spec:
  schedulerName: stowage
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "1"}
---
apiVersion: v1
kind: Pod
metadata:
  name: futuristic
  annotations: {example.com/min-generation: "9"}
spec:
  schedulerName: stowage
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "1"}
