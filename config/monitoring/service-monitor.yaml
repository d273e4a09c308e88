apiVersion: v1
kind: Service
metadata:
  name: stowage
  labels:
    app.kubernetes.io/instance: stowage
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: stowage
  ports:
    - {name: https, port: 10259, targetPort: https}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: stowage
spec:
  # The job is `stowage`, which keeps these series out of kube-scheduler's alerts.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: stowage
      app.kubernetes.io/instance: stowage
  endpoints:
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The certificate is self-signed unless stowage is given one.
      tlsConfig: {insecureSkipVerify: true}
