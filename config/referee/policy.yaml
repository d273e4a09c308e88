# Whoever may update a webhook configuration can have any write in the cluster sent anywhere, Secrets included, and can
# block it. RBAC cannot narrow that, so this policy does: it holds the configuration to what the referee needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stowage-referee
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations]
        resourceNames: [stowage]
  matchConditions:
    - name: by-stowage
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:stowage'
  variables:
    - name: webhooks
      expression: object.?webhooks.orValue([])
  validations:
    - message: the referee may review only bindings and the status of device claims
      expression: >-
        variables.webhooks.all(webhook, webhook.?rules.orValue([]).all(rule,
        rule.apiGroups == [''] && rule.resources == ['bindings', 'pods/binding']
        || rule.apiGroups == ['resource.k8s.io'] && rule.resources == ['resourceclaims/status']))
    - message: the referee must fail open, within 2 seconds
      expression: variables.webhooks.all(webhook, webhook.failurePolicy == 'Ignore' && webhook.timeoutSeconds <= 2)
    - message: the referee must be reached through its own Service
      expression: >-
        variables.webhooks.all(webhook, has(webhook.clientConfig.service)
        && webhook.clientConfig.service.namespace == 'kube-system'
        && webhook.clientConfig.service.name == 'stowage-referee')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stowage-referee
spec:
  policyName: stowage-referee
  validationActions: [Deny]
