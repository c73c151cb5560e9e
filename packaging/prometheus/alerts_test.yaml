# For `promtool test rules`. Each instance is named after its story, and each check lists every alert that fires.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: an unprotected node alerts, unless it is meant to be or is so only briefly
    interval: 1m
    input_series:
      - {series: 'drainhold_protected{instance="well"}', values: 1x30}
      - {series: 'drainhold_protected{instance="unprotected"}', values: 0x30}
      - {series: 'drainhold_dry_run{instance="unprotected"}', values: 0x30}
      - {series: 'drainhold_protected{instance="briefly"}', values: 1x15 0x14}
      - {series: 'drainhold_protected{instance="dry"}', values: 0x30}
      - {series: 'drainhold_dry_run{instance="dry"}', values: 1x30}
      - {series: 'drainhold_protected{instance="draining"}', values: 0x30}
      - {series: 'drainhold_draining{instance="draining"}', values: 1x30}
      - {series: 'drainhold_settings_valid{instance="well"}', values: 1x30}
      - {series: 'drainhold_settings_valid{instance="typo"}', values: 0x30}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DrainholdUnprotected", instance="unprotected"}', value: 1}
          - {labels: '{alertname="DrainholdSettingsWrong", instance="typo"}', value: 1}

  - name: a dead daemon alerts though its file says protected, and so does a lost file on a node that is up
    interval: 1m
    input_series:
      - {series: 'drainhold_updated_timestamp_seconds{instance="well"}', values: 0+60x30}
      - {series: 'drainhold_updated_timestamp_seconds{instance="dead"}', values: 60x30}
      - {series: 'drainhold_protected{instance="dead"}', values: 1x30}
      - {series: 'up{instance="dead"}', values: 1x30}
      - {series: 'drainhold_protected{instance="lost"}', values: 1 1 stale}
      - {series: 'up{instance="lost"}', values: 1x30}
      - {series: 'drainhold_protected{instance="off"}', values: 1 1 stale}
      - {series: 'up{instance="off"}', values: 1 1 0x28}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DrainholdDown", instance="dead"}', value: 1}
          - {labels: '{alertname="DrainholdMetricsMissing", instance="lost"}', value: 1}

  - name: a bad outcome alerts for a day, and a drain by hand only after one
    interval: 1m
    input_series:
      - {series: 'drainhold_last_drain_outcome{instance="well", outcome="drained"}', values: 1x1500}
      - {series: 'drainhold_last_drain_outcome{instance="well", outcome="timed-out"}', values: 0x1500}
      - {series: 'drainhold_last_drain_timestamp_seconds{instance="well"}', values: 0x1500}
      - {series: 'drainhold_last_drain_outcome{instance="late", outcome="timed-out"}', values: 1x1500}
      - {series: 'drainhold_last_drain_timestamp_seconds{instance="late"}', values: 0x1500}
      - {series: 'drainhold_node_marked{instance="maintained"}', values: 1x1500}
      - {series: 'drainhold_drained_by_hand{instance="maintained"}', values: 1x1500}
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples: [{labels: '{alertname="DrainholdDrainFailed", instance="late"}', value: 1}]
      - expr: *firing
        eval_time: 25h
        exp_samples: [{labels: '{alertname="DrainholdDrainByHandForgotten", instance="maintained"}', value: 1}]

  - name: marks alert when they outlast their drain
    interval: 1m
    input_series:
      - {series: 'drainhold_node_marked{instance="stuck"}', values: 1x30}
      - {series: 'drainhold_draining{instance="stuck"}', values: 1 0x29}
      - {series: 'drainhold_node_marked{instance="restored"}', values: 1x8 0x21}
      - {series: 'drainhold_node_marked{instance="draining"}', values: 1x30}
      - {series: 'drainhold_draining{instance="draining"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DrainholdNodeLeftMarked", instance="stuck"}', value: 1}]
