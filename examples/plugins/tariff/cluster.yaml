# Without the plugin, both pods would go to the larger node.
apiVersion: example.com/v1
kind: Tariff
metadata: {name: city}
spec: {price: 30}
---
apiVersion: example.com/v1
kind: Tariff
metadata: {name: coast}
spec: {price: 12}
---
apiVersion: v1
kind: Node
metadata:
  name: urban
  labels: {example.com/site: city}
status:
  allocatable: {cpu: "64", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: windy
  labels: {example.com/site: coast}
status:
  allocatable: {cpu: "2", pods: "110"}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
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
  name: batch
  annotations: {example.com/max-price: "10"}
spec:
  schedulerName: stowage
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "1"}
