# The referee: a webhook that keeps other schedulers out of the room that stowage has given away. See docs/referee.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - webhook.yaml
  - policy.yaml
patches:
  - target: {kind: Deployment, name: stowage}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --webhook-configuration=stowage}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --webhook-service=kube-system/stowage-referee}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --advertise-address=$(POD_IP)}
      - op: add
        path: /spec/template/spec/containers/0/env
        value: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
