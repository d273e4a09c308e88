# The policy of config/admission for Kubernetes 1.34 and 1.35, where kube-apiserver needs:
#   --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../admission
patches:
  - target: {group: admissionregistration.k8s.io}
    patch: |
      - {op: replace, path: /apiVersion, value: admissionregistration.k8s.io/v1beta1}
