# Prometheus alerting rules. They expect replicas to be scraped as the job `egressd`.
groups:
  - name: egressd
    rules:
      - alert: EgressdDown
        expr: up{job="egressd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The replica does not answer.
      - alert: EgressdAuditFailing
        expr: egressd_audit_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The audit log cannot be written. The disk, or a spool of unshipped events, is full.
      - alert: EgressdAuditLosing
        expr: increase(egressd_audit_events_total{result=~"lost|refused"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Audit events were lost, or traffic was refused because it could not be recorded.
      - alert: EgressdAuditLagging
        expr: egressd_audit_lag_seconds > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The audit log's disk is too slow, and traffic waits for it.
      - alert: EgressdArchiveLagging
        expr: egressd_archive_lag_seconds > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Events are not reaching PostgreSQL, and the spool is filling.
      - alert: EgressdQuotaStoreDown
        expr: egressd_quota_store_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Redis is out of reach, so the replica allows only its share of each quota.
      - alert: EgressdPolicyStale
        expr: egressd_policy_stale == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The policy file was refused, and the old policy is still in force. The log says why.
      - alert: EgressdDnsFailing
        expr: >-
          sum without (result) (rate(egressd_dns_lookups_total{result="failed"}[5m]))
          / sum without (result) (rate(egressd_dns_lookups_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of lookups of allowed names fail.
      - alert: EgressdUpstreamErrors
        expr: >-
          sum without (error) (rate(egressd_errors_total[5m]))
          / sum without (verdict) (rate(egressd_decisions_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of requests fail for a reason other than a denial.
      - alert: EgressdSlowConnects
        expr: histogram_quantile(0.9, rate(egressd_connect_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of upstream connections take more than a second.
      # A rule's series begins with its first finding, which is therefore no increase.
      - alert: EgressdSecretsBlocked
        expr: >-
          sum without (rule, action) (
            increase(egressd_dlp_findings_total{action="block"}[10m]) > 0
            or egressd_dlp_findings_total{action="block"}
              unless egressd_dlp_findings_total{action="block"} offset 10m
          )
        labels: {severity: info}
        annotations:
          summary: An agent tried to send a secret. See `egressd audit log --kind dlp`.
      - alert: EgressdClientStoreDown
        expr: egressd_client_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The replica cannot read the store of clients, so no revocation or stop reaches it.
      - alert: EgressdIssuerDown
        expr: egressd_issuer_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An issuer's keys cannot be fetched. Those that the replica has hold for a day.
