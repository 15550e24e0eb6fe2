# A cluster is a Prometheus job whose name starts with raftline. alerts.test.yml tests each rule.
groups:
  - name: raftline
    rules:
      - alert: RaftlineNoActiveController
        expr: count by (job) (up{job=~"raftline.*"}) unless max by (job) (raftline_controller_active) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no active controller"
          description: Nothing can fail over or change. Start a majority of the controllers.

      - alert: RaftlinePartitionsOffline
        expr: max by (job) (raftline_cluster_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader"
          description: "`raftline cluster status` names the brokers that must return."

      - alert: RaftlinePartitionsRefuseWrites
        expr: max by (job) (raftline_cluster_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have too few in-sync replicas to take writes"
          description: "`raftline cluster status` names the brokers that must return."

      - alert: RaftlinePartitionsStalled
        expr: max by (job) (raftline_cluster_stalled_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions need a hung or full disk to take writes"
          description: "`raftline cluster status` names the brokers."

      - alert: RaftlineOnlyCopyDamaged
        expr: raftline_broker_damaged_leaders > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} leads damaged partitions that have no other copy"
          description: "`raftline log verify` on its data directory says what is missing."

      - alert: RaftlineBrokerAiling
        expr: max by (job, ailment) (raftline_cluster_ailing_brokers) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} brokers give way because of {{ $labels.ailment }}"
          description: "`raftline cluster status` names them, and says what to do."

      - alert: RaftlineTimeInDoubt
        expr: raftline_broker_doubts_time > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} deletes nothing by age"
          description: The nodes' clocks disagree, or keep jumping. Set them.

      - alert: RaftlineRecordsSetAside
        expr: raftline_disk_set_aside_bytes{kind="kept"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set aside records that may have no other copy"
          description: Read them with `raftline log dump --set-aside`, and then remove them.

      - alert: RaftlineDiskAlmostFull
        expr: raftline_disk_available_bytes / raftline_disk_size_bytes < 0.05
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has under 5% of its disk free"
          description: It will soon refuse writes. Grow the disk, shorten retention, or add brokers and rebalance.

      - alert: RaftlineDiskFilling
        expr: raftline_disk_available_bytes / raftline_disk_size_bytes < 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 20% of its disk free"
          description: Grow the disk, shorten retention, or add brokers and rebalance.

      - alert: RaftlineNodeDown
        expr: up{job=~"raftline.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: It is stopped, cut off, or still recovering. Read its log.

      - alert: RaftlineBrokerFenced
        expr: max by (job) (raftline_cluster_brokers{state="fenced"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} brokers are fenced"
          description: Start them. For one that is gone for good, run `raftline cluster remove`.

      - alert: RaftlinePartitionsUnderReplicated
        expr: max by (job) (raftline_cluster_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica that is not in sync"
          description: "`raftline metadata why TOPIC/PARTITION` says when it left, and why."

      - alert: RaftlineVoterMissing
        expr: max by (job) (raftline_quorum_voters - raftline_quorum_voters_up) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} controllers do not answer the active one"
          description: The quorum can bear fewer failures. `raftline quorum status` names them.

      - alert: RaftlineControllerElectionsFrequent
        expr: sum by (job) (increase(raftline_controller_elections_total[15m])) > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps electing controllers"
          description: Look for slow syncs on the controllers' disks, and for packet loss between them.

      - alert: RaftlineMetadataLagging
        expr: raftline_broker_metadata_lag > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Broker {{ $labels.broker }} is behind with the metadata
          description: It acts on old leaders and topics. Look at its load, and its link to the controllers.

      - alert: RaftlineSyncsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(raftline_sync_duration_seconds_bucket{target="journal"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 500 ms to sync its journal"
          description: Every write to its partitions waits for that. Look at its disk.

      - alert: RaftlineWritesFailing
        expr: sum by (job, instance, code) (rate(raftline_produce_errors_total[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing writes with {{ $labels.code }}"
          description: A failover causes a short burst of these. This has lasted longer.

      - alert: RaftlineGroupFallingBehind
        expr: |
          max by (job, group, topic) (raftline_group_lag) > 10000
          and max by (job, group, topic) (deriv(raftline_group_lag[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} is falling behind on {{ $labels.topic }}
          description: "`raftline group describe` shows its members, and the lag of each partition."

      # A queue with a back-off of more than a few minutes needs a higher threshold.
      - alert: RaftlineQueueRecordOld
        expr: max by (job, group, topic) (raftline_queue_oldest_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.group }} has an unfinished record of {{ $labels.topic }} that is over 15 minutes old
          description: "`raftline group describe` shows its workers, and what holds each partition up."

      # Each scrape of a busy queue may find a few on their way, but a stuck one stays and the count cannot fall.
      - alert: RaftlineDeadLettersUnwritten
        expr: |
          max by (job, group, topic) (raftline_queue_unwritten_dead_letters) > 0
          unless max by (job, group, topic) (resets(raftline_queue_unwritten_dead_letters[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.group }} cannot write the dead letters of {{ $labels.topic }}
          description: "`raftline group describe` says why. They are kept until the dead-letter topic takes them."

      # cert-manager renews when a third of a certificate's life is left: 30 days, by default.
      - alert: RaftlineCertificateExpiring
        expr: raftline_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A certificate of {{ $labels.instance }} expires within 14 days
          description: Replace its files, which needs no restart. If that is done, its log says why it refuses them.

      - alert: RaftlineCertificateAlmostExpired
        expr: raftline_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A certificate of {{ $labels.instance }} expires within 2 days
          description: After that, nothing can connect to it. Replace its files, which needs no restart.

      - alert: RaftlineConnectionsDropped
        expr: rate(raftline_dropped_connections_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping connections at a limit"
          description: Its log names the client and the limit. Mend the client, or raise the limit.

      - alert: RaftlineLoginsFailing
        expr: sum by (job) (increase(raftline_failed_logins_total[5m])) > 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps refusing logins"
          description: A client has an old password or token, or someone is guessing. The nodes' logs have the address.

      - alert: RaftlineManyRefusals
        expr: sum by (job) (increase(raftline_refusals_total[5m])) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps refusing requests"
          description: A client lacks a right, or someone is probing. `raftline audit` says who was refused what.

      - alert: RaftlineAuditTrailNotStored
        expr: raftline_audit_waiting_entries > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot store its audit events"
          description: They wait in its memory, and a restart loses them. Its log says why. Look at the topic __raftline_audit.

      - alert: RaftlineAuditEventsLost
        expr: increase(raftline_audit_lost_events_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost audit events"
          description: Too many were waiting to be stored, so the audit trail has a gap. Its log says why.

      - alert: RaftlineOidcKeysMissing
        expr: raftline_oidc_has_keys == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lacks the identity provider's keys"
          description: It refuses every token. Its log says why it cannot fetch them from --oidc-issuer.

      - alert: RaftlineOidcKeysOld
        expr: raftline_oidc_keys_age_seconds > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not fetched the identity provider's keys for over an hour"
          description: It would refuse tokens with a new key, and take those with a withdrawn one. Its log says why.

      # The window keeps a restart from starting the day anew.
      - alert: RaftlinePlaintextAllowed
        expr: max by (job) (max_over_time(raftline_allows_plaintext[10m])) > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has allowed plain text for a day"
          description: Whoever connects without TLS has every right. Move the last clients, and turn --allow-plaintext off.

      - alert: RaftlineReplicasNotRebuilt
        expr: max by (job) (raftline_self_repair_stranded_partitions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot rebuild the replicas of a broker that is gone"
          description: This needs a person. `raftline cluster repair` says what holds it back.

      - alert: RaftlineBackupOverdue
        expr: max by (job) (raftline_backup_overdue) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has stopped making recovery points"
          description: A restore would lack the newest records, and the disks keep them. `raftline cluster status` says why.

      # A mirror that is paused or promoted has no topic in the state mirroring, so the next three leave it alone.
      - alert: RaftlineMirrorSourceDown
        expr: |
          max by (job, mirror) (raftline_mirror_source_up) == 0
          and on (job, mirror) raftline_mirror_topics{state="mirroring"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Mirror {{ $labels.mirror }} cannot read its source
          description: "`raftline mirror status` says why. If the source is gone for good, promote the mirror with `--force`."

      - alert: RaftlineMirrorLagging
        expr: |
          max by (job, mirror) (raftline_mirror_lag_seconds) > 300
          and on (job, mirror) raftline_mirror_topics{state="mirroring"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Mirror {{ $labels.mirror }} is more than 5 minutes behind its source
          description: "`raftline mirror status` names the topics. Look at the throttle, and at the link to the source."

      - alert: RaftlineMirrorGroupOffsetsOld
        expr: |
          max by (job, mirror) (raftline_mirror_groups_age_seconds) > 300
          and on (job, mirror) raftline_mirror_topics{state="mirroring"} > 0
          unless on (job, mirror) raftline_mirror_source_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Mirror {{ $labels.mirror }} has not copied all groups' offsets for over 5 minutes
          description: Consumers that move here would repeat records. `raftline mirror status` says why.

      - alert: RaftlineMirrorTopicFailed
        expr: |
          max by (job, mirror) (raftline_mirror_topics{state="failed"}) > 0
          unless on (job, mirror) raftline_mirror_topics{state="paused"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Mirror {{ $labels.mirror }} has stopped copying {{ $value }} topics
          description: "`raftline mirror status` names them, and says why."
