# Four nodes in three zones. Three have a local disk; the fourth is kept for GPU work.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-a
      labels: {kubernetes.io/hostname: node-a, topology.kubernetes.io/zone: zone-a}
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-b
      labels: {kubernetes.io/hostname: node-b, topology.kubernetes.io/zone: zone-b}
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-c
      labels: {kubernetes.io/hostname: node-c, topology.kubernetes.io/zone: zone-c}
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-gpu
      labels: {kubernetes.io/hostname: node-gpu, topology.kubernetes.io/zone: zone-a}
    spec:
      taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
    status:
      allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "4"}
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: local}
    provisioner: kubernetes.io/no-provisioner
    volumeBindingMode: WaitForFirstConsumer
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: disk-a}
    spec:
      storageClassName: local
      capacity: {storage: 100Gi}
      accessModes: [ReadWriteOnce]
      local: {path: /mnt/disk}
      nodeAffinity:
        required:
          nodeSelectorTerms:
            - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-a]}]
    status: {phase: Available}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: disk-b}
    spec:
      storageClassName: local
      capacity: {storage: 100Gi}
      accessModes: [ReadWriteOnce]
      local: {path: /mnt/disk}
      nodeAffinity:
        required:
          nodeSelectorTerms:
            - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-b]}]
    status: {phase: Available}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: disk-c}
    spec:
      storageClassName: local
      capacity: {storage: 100Gi}
      accessModes: [ReadWriteOnce]
      local: {path: /mnt/disk}
      nodeAffinity:
        required:
          nodeSelectorTerms:
            - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-c]}]
    status: {phase: Available}
