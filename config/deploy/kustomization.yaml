# Installs stowage as a second scheduler. No image is published: see docs/operations.md for building one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
labels:
  - pairs:
      app.kubernetes.io/name: stowage
resources:
  - ../crds
  - account.yaml
  - cluster-role.yaml
  - deployment.yaml
components:
  # Remove this to leave the referee out.
  - ../referee
images:
  - name: stowage
    newTag: 0.1.0
