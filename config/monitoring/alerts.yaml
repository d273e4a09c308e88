# docs/operations.md says what to do for each. Without the Prometheus Operator, use `spec` as a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: stowage
spec:
  groups:
    - name: stowage
      rules:
        - alert: StowageDown
          expr: absent(up{job="stowage"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of stowage can be scraped.
        - alert: StowageNoLeader
          expr: max by (name) (leader_election_master_status{job="stowage"}) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica holds the lease {{ $labels.name }}, so no pod is scheduled.
        - alert: StowageQueueStalled
          expr: >-
            max(scheduler_pending_pods{job="stowage", queue="active"}
            unless on (instance) leader_election_master_status{job="stowage"} == 0) > 0
            and sum(rate(scheduler_schedule_attempts_total{job="stowage"}[5m])) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value }} pods are ready to be tried, and none is."
        - alert: StowageMissingRights
          expr: max(stowage_missing_rights{job="stowage", need="essential"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: stowage's account lacks {{ $value }} essential rights.
        - alert: StowageSchedulingErrors
          expr: >-
            sum by (profile) (rate(scheduler_schedule_attempts_total{job="stowage", result="error"}[10m]))
            / sum by (profile) (rate(scheduler_schedule_attempts_total{job="stowage"}[10m])) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.profile }} end in an error."
        - alert: StowageGangWaiting
          expr: max(stowage_longest_gang_wait_seconds{job="stowage"}) > 3600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A gang has been unable to start for {{ $value | humanizeDuration }}.
        - alert: StowageBindingsUnknown
          expr: max(stowage_unknown_bindings{job="stowage"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} pods hold capacity for bindings that the API server has not answered."
        - alert: StowageCollisions
          expr: sum(increase(stowage_collisions_total{job="stowage"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: stowage and another scheduler gave away the same room on a node.
        - alert: StowageRefereeWithdrawn
          expr: max(stowage_referee_withdrawn{job="stowage"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The referee is not at work, so another scheduler may give away the same room as stowage.
        - alert: StowageCacheRepaired
          expr: >-
            sum(increase(stowage_audit_repairs_total{job="stowage"}[1h]))
            + sum(increase(stowage_cache_disagreements_total{job="stowage"}[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: stowage found one of its caches wrong, and repaired it.
        - alert: StowagePluginPanics
          expr: sum(increase(stowage_plugin_panics_total{job="stowage"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A plugin panicked.
        - alert: StowageUndecodableObjects
          expr: sum by (kind) (increase(stowage_undecodable_objects_total{job="stowage"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: stowage cannot read some objects of the kind {{ $labels.kind }}.
