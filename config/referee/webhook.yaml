# The leader fills this in. It has no `webhooks` here, so applying it again changes nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: stowage
---
# It leads to every ready replica. A standby passes the connection on to the leader.
apiVersion: v1
kind: Service
metadata:
  name: stowage-referee
spec:
  selector:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: stowage
  ports:
    - {name: webhook, port: 443, targetPort: https}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-referee
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [stowage]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-referee
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stowage-referee}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: kube-system}
