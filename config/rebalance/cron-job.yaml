apiVersion: batch/v1
kind: CronJob
metadata:
  name: stowage-rebalance
spec:
  schedule: "0 3 * * *"
  # A second run would clear the taints of the first.
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      # A run that stopped has met something that a person should see before more pods are evicted.
      backoffLimit: 0
      activeDeadlineSeconds: 10800
      template:
        metadata:
          annotations:
            # It must not evict itself.
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          serviceAccountName: stowage-rebalance
          restartPolicy: Never
          # Time to take its taints off.
          terminationGracePeriodSeconds: 300
          nodeSelector:
            kubernetes.io/os: linux
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: rebalance
              image: stowage
              args: [rebalance, --cluster, --apply, --max-moves=100]
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
