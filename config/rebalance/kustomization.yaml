# Runs `stowage rebalance --apply` every night. It is no part of the install: see docs/rebalance.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
labels:
  - pairs:
      app.kubernetes.io/name: stowage
      app.kubernetes.io/component: rebalance
resources:
  - account.yaml
  - cron-job.yaml
images:
  - name: stowage
    newTag: 0.1.0
