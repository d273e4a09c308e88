# Gives stowage the new pods of every namespace labelled stowage-scheduler=enabled.
# It needs Kubernetes 1.36 or later. For 1.34 and 1.35, see config/admission-v1beta1.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: stowage
spec:
  # A pod that cannot be moved still runs, on the default scheduler.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchLabels:
        stowage-scheduler: enabled
    # stowage's own pods must start while it is down.
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [stowage]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: chose-no-scheduler
      expression: object.spec.schedulerName == 'default-scheduler'
    - name: chose-no-node
      expression: "!has(object.spec.nodeName)"
    # A Deployment that was written for kube-scheduler has stowage's image but not its label.
    - name: runs-no-stowage-image
      expression: "!object.spec.containers.exists(c, c.image.matches('(^|/)stowage([:@][^/]*)?$'))"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'replace', path: '/spec/schedulerName', value: 'stowage'}]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: stowage
spec:
  policyName: stowage
