# Scraping, alerts and a dashboard for config/deploy. It needs the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
labels:
  - pairs:
      app.kubernetes.io/name: stowage
resources:
  - service-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: stowage-dashboard
    files: [stowage.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      # Grafana's sidecar loads the ConfigMaps that have this label.
      labels: {grafana_dashboard: "1"}
