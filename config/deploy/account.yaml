apiVersion: v1
kind: ServiceAccount
metadata:
  name: stowage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stowage}
subjects:
  - {kind: ServiceAccount, name: stowage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stowage
rules:
  # RBAC cannot limit a creation by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [stowage], verbs: [get, update]}
  # Read only for a profile named default-scheduler, which must not race the real one.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-scheduler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stowage
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stowage}
subjects:
  - {kind: ServiceAccount, name: stowage}
