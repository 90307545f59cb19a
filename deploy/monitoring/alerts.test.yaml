# promtool test rules alerts.test.yaml
# Each alert must fire for the instance `bad`, and not for `good`.
rule_files: [alerts.yaml]
tests:
  - input_series:
      - {series: 'up{instance="bad",job="egressd"}', values: 0x30}
      - {series: 'up{instance="good",job="egressd"}', values: 1x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical, job: egressd}
            exp_annotations:
              summary: The replica does not answer.
  - input_series:
      - {series: 'egressd_audit_failing{instance="bad"}', values: 1x30}
      - {series: 'egressd_audit_failing{instance="good"}', values: 0x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdAuditFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: The audit log cannot be written. The disk, or a spool of unshipped events, is full.
  - input_series:
      - {series: 'egressd_audit_events_total{instance="bad",result="lost"}', values: 0+1x30}
      - {series: 'egressd_audit_events_total{instance="good",result="lost"}', values: 7x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdAuditLosing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical, result: lost}
            exp_annotations:
              summary: Audit events were lost, or traffic was refused because it could not be recorded.
  - input_series:
      - {series: 'egressd_audit_lag_seconds{instance="bad"}', values: 1x30}
      - {series: 'egressd_audit_lag_seconds{instance="good"}', values: 0.02x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdAuditLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The audit log's disk is too slow, and traffic waits for it.
  - input_series:
      - {series: 'egressd_archive_lag_seconds{instance="bad"}', values: 0+60x30}
      - {series: 'egressd_archive_lag_seconds{instance="good"}', values: 0.2x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdArchiveLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Events are not reaching PostgreSQL, and the spool is filling.
  - input_series:
      - {series: 'egressd_quota_store_up{instance="bad"}', values: 0x30}
      - {series: 'egressd_quota_store_up{instance="good"}', values: 1x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdQuotaStoreDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Redis is out of reach, so the replica allows only its share of each quota.
  - input_series:
      - {series: 'egressd_policy_stale{instance="bad"}', values: 1x30}
      - {series: 'egressd_policy_stale{instance="good"}', values: 0x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdPolicyStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The policy file was refused, and the old policy is still in force. The log says why.
  - input_series:
      - {series: 'egressd_dns_lookups_total{instance="bad",result="failed"}', values: 0+50x30}
      - {series: 'egressd_dns_lookups_total{instance="good",result="failed"}', values: 0+1x30}
      - {series: 'egressd_dns_lookups_total{instance="bad",result="cached"}', values: 0+100x30}
      - {series: 'egressd_dns_lookups_total{instance="good",result="cached"}', values: 0+100x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdDnsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: More than a fifth of lookups of allowed names fail.
  - input_series:
      - {series: 'egressd_errors_total{instance="bad",error="connection_timeout"}', values: 0+50x30}
      - {series: 'egressd_errors_total{instance="good",error="connection_timeout"}', values: 0+1x30}
      - {series: 'egressd_decisions_total{instance="bad",verdict="allow"}', values: 0+100x30}
      - {series: 'egressd_decisions_total{instance="good",verdict="allow"}', values: 0+100x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdUpstreamErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: More than a tenth of requests fail for a reason other than a denial.
  - input_series:
      - {series: 'egressd_connect_seconds_bucket{instance="bad",le="1"}', values: 0+50x30}
      - {series: 'egressd_connect_seconds_bucket{instance="good",le="1"}', values: 0+99x30}
      - {series: 'egressd_connect_seconds_bucket{instance="bad",le="10"}', values: 0+100x30}
      - {series: 'egressd_connect_seconds_bucket{instance="good",le="10"}', values: 0+100x30}
      - {series: 'egressd_connect_seconds_bucket{instance="bad",le="+Inf"}', values: 0+100x30}
      - {series: 'egressd_connect_seconds_bucket{instance="good",le="+Inf"}', values: 0+100x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdSlowConnects
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: A tenth of upstream connections take more than a second.
  - input_series:
      - {series: 'egressd_dlp_findings_total{instance="bad",action="block",rule="jwt"}', values: _x15 1x15}
      - {series: 'egressd_dlp_findings_total{instance="good",action="block",rule="jwt"}', values: 3x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdSecretsBlocked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: info}
            exp_annotations:
              summary: An agent tried to send a secret. See `egressd audit log --kind dlp`.
  - input_series:
      - {series: 'egressd_client_store_up{instance="bad"}', values: 0x30}
      - {series: 'egressd_client_store_up{instance="good"}', values: 1x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdClientStoreDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: The replica cannot read the store of clients, so no revocation or stop reaches it.
  - input_series:
      - {series: 'egressd_issuer_up{instance="bad"}', values: 0x30}
      - {series: 'egressd_issuer_up{instance="good"}', values: 1x30}
    interval: 1m
    alert_rule_test:
      - alertname: EgressdIssuerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: An issuer's keys cannot be fetched. Those that the replica has hold for a day.
