# Run with `promtool test rules alerts.test.yml`. Each test has 20 healthy minutes, then the fault.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - series: up{job="raftline",instance="b1"}
        values: 1x19 1x40
      - series: raftline_controller_active{job="raftline",instance="b1"}
        values: 1x19 0x40
    alert_rule_test:
      - {alertname: RaftlineNoActiveController, eval_time: 20m}
      - alertname: RaftlineNoActiveController
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline}
            exp_annotations:
              summary: raftline has no active controller
              description: Nothing can fail over or change. Start a majority of the controllers.

  - interval: 1m
    input_series:
      - series: raftline_cluster_offline_partitions{job="raftline",instance="b1"}
        values: 0x19 4x40
    alert_rule_test:
      - {alertname: RaftlinePartitionsOffline, eval_time: 20m}
      - alertname: RaftlinePartitionsOffline
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline}
            exp_annotations:
              summary: 4 partitions have no leader
              description: "`raftline cluster status` names the brokers that must return."

  - interval: 1m
    input_series:
      - series: raftline_cluster_under_min_isr_partitions{job="raftline",instance="b1"}
        values: 0x19 4x40
    alert_rule_test:
      - {alertname: RaftlinePartitionsRefuseWrites, eval_time: 20m}
      - alertname: RaftlinePartitionsRefuseWrites
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline}
            exp_annotations:
              summary: 4 partitions have too few in-sync replicas to take writes
              description: "`raftline cluster status` names the brokers that must return."

  - interval: 1m
    input_series:
      - series: raftline_disk_available_bytes{job="raftline",instance="b1"}
        values: 50x19 4x40
      - series: raftline_disk_size_bytes{job="raftline",instance="b1"}
        values: 100x19 100x40
    alert_rule_test:
      - {alertname: RaftlineDiskAlmostFull, eval_time: 20m}
      - alertname: RaftlineDiskAlmostFull
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 has under 5% of its disk free
              description: It will soon refuse writes. Grow the disk, shorten retention, or add brokers and rebalance.

  - interval: 1m
    input_series:
      - series: raftline_disk_available_bytes{job="raftline",instance="b1"}
        values: 50x19 19x40
      - series: raftline_disk_size_bytes{job="raftline",instance="b1"}
        values: 100x19 100x40
    alert_rule_test:
      - {alertname: RaftlineDiskFilling, eval_time: 20m}
      - alertname: RaftlineDiskFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 has under 20% of its disk free
              description: Grow the disk, shorten retention, or add brokers and rebalance.

  - interval: 1m
    input_series:
      - series: up{job="raftline",instance="b1"}
        values: 1x19 0x40
    alert_rule_test:
      - {alertname: RaftlineNodeDown, eval_time: 20m}
      - alertname: RaftlineNodeDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 does not answer
              description: It is stopped, cut off, or still recovering. Read its log.

  - interval: 1m
    input_series:
      - series: raftline_cluster_brokers{job="raftline",instance="b1",state="fenced"}
        values: 0x19 4x40
      - series: raftline_cluster_brokers{job="raftline",instance="b1",state="active"}
        values: 5x19 1x40
    alert_rule_test:
      - {alertname: RaftlineBrokerFenced, eval_time: 20m}
      - alertname: RaftlineBrokerFenced
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: 4 brokers are fenced
              description: Start them. For one that is gone for good, run `raftline cluster remove`.

  - interval: 1m
    input_series:
      - series: raftline_cluster_under_replicated_partitions{job="raftline",instance="b1"}
        values: 0x19 4x40
    alert_rule_test:
      - {alertname: RaftlinePartitionsUnderReplicated, eval_time: 20m}
      - alertname: RaftlinePartitionsUnderReplicated
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: 4 partitions have a replica that is not in sync
              description: "`raftline metadata why TOPIC/PARTITION` says when it left, and why."

  - interval: 1m
    input_series:
      - series: raftline_quorum_voters{job="raftline",instance="b1"}
        values: 9x19 9x40
      - series: raftline_quorum_voters_up{job="raftline",instance="b1"}
        values: 9x19 5x40
    alert_rule_test:
      - {alertname: RaftlineVoterMissing, eval_time: 20m}
      - alertname: RaftlineVoterMissing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: 4 controllers do not answer the active one
              description: The quorum can bear fewer failures. `raftline quorum status` names them.

  - interval: 1m
    input_series:
      - series: raftline_controller_elections_total{job="raftline",instance="b1"}
        values: 0x9 3x9 10+1x40
    alert_rule_test:
      - {alertname: RaftlineControllerElectionsFrequent, eval_time: 20m}
      - alertname: RaftlineControllerElectionsFrequent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: raftline keeps electing controllers
              description: Look for slow syncs on the controllers' disks, and for packet loss between them.

  - interval: 1m
    input_series:
      - series: raftline_broker_metadata_lag{job="raftline",instance="b1",broker="101"}
        values: 3x19 500x40
    alert_rule_test:
      - {alertname: RaftlineMetadataLagging, eval_time: 20m}
      - alertname: RaftlineMetadataLagging
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1, broker: "101"}
            exp_annotations:
              summary: Broker 101 is behind with the metadata
              description: It acts on old leaders and topics. Look at its load, and its link to the controllers.

  - interval: 1m
    input_series:
      - series: raftline_sync_duration_seconds_bucket{job="raftline",instance="b1",target="journal",le="0.1"}
        values: 0+60x19 1140x40
      - series: raftline_sync_duration_seconds_bucket{job="raftline",instance="b1",target="journal",le="1"}
        values: 0+60x60
      - series: raftline_sync_duration_seconds_bucket{job="raftline",instance="b1",target="journal",le="+Inf"}
        values: 0+60x60
    alert_rule_test:
      - {alertname: RaftlineSyncsSlow, eval_time: 20m}
      - alertname: RaftlineSyncsSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 takes over 500 ms to sync its journal
              description: Every write to its partitions waits for that. Look at its disk.

  - interval: 1m
    input_series:
      - series: raftline_produce_errors_total{job="raftline",instance="b1",code="disk_full"}
        values: 0x4 9x14 10+5x40
    alert_rule_test:
      - {alertname: RaftlineWritesFailing, eval_time: 20m}
      - alertname: RaftlineWritesFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1, code: disk_full}
            exp_annotations:
              summary: b1 keeps refusing writes with disk_full
              description: A failover causes a short burst of these. This has lasted longer.

  - interval: 1m
    input_series:
      - series: raftline_group_lag{job="raftline",instance="b1",group="billing",topic="orders"}
        values: 90000-1000x19 90000+1000x40
    alert_rule_test:
      - {alertname: RaftlineGroupFallingBehind, eval_time: 20m}
      - alertname: RaftlineGroupFallingBehind
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, group: billing, topic: orders}
            exp_annotations:
              summary: Group billing is falling behind on orders
              description: "`raftline group describe` shows its members, and the lag of each partition."

  - interval: 1m
    input_series:
      - series: raftline_queue_oldest_seconds{job="raftline",instance="b1",group="workers",topic="jobs"}
        values: 600x19 660+60x40
    alert_rule_test:
      - {alertname: RaftlineQueueRecordOld, eval_time: 20m}
      - alertname: RaftlineQueueRecordOld
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, group: workers, topic: jobs}
            exp_annotations:
              summary: Queue workers has an unfinished record of jobs that is over 15 minutes old
              description: "`raftline group describe` shows its workers, and what holds each partition up."

  - interval: 1m
    input_series:
      - series: raftline_queue_unwritten_dead_letters{job="raftline",instance="b1",group="workers",topic="jobs"}
        values: 3 1 4 2 5 1 3 2 6 1 3 1 4 2 5 1 3 2 6 1 2+1x40
    alert_rule_test:
      - {alertname: RaftlineDeadLettersUnwritten, eval_time: 20m}
      - alertname: RaftlineDeadLettersUnwritten
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, group: workers, topic: jobs}
            exp_annotations:
              summary: Queue workers cannot write the dead letters of jobs
              description: "`raftline group describe` says why. They are kept until the dead-letter topic takes them."

  # The clock starts at 0, so this is 14 days and 20 minutes away.
  - interval: 1m
    input_series:
      - series: raftline_certificate_expiry_timestamp_seconds{job="raftline",instance="b1"}
        values: 1210800x60
    alert_rule_test:
      - {alertname: RaftlineCertificateExpiring, eval_time: 20m}
      - alertname: RaftlineCertificateExpiring
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1}
            exp_annotations:
              summary: A certificate of b1 expires within 14 days
              description: Replace its files, which needs no restart. If that is done, its log says why it refuses them.

  - interval: 1m
    input_series:
      - series: raftline_certificate_expiry_timestamp_seconds{job="raftline",instance="b1"}
        values: 174000x60
    alert_rule_test:
      - {alertname: RaftlineCertificateAlmostExpired, eval_time: 20m}
      - alertname: RaftlineCertificateAlmostExpired
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline, instance: b1}
            exp_annotations:
              summary: A certificate of b1 expires within 2 days
              description: After that, nothing can connect to it. Replace its files, which needs no restart.

  - interval: 1m
    input_series:
      - series: raftline_dropped_connections_total{job="raftline",instance="b1"}
        values: 0x7 500x11 501+1x40
    alert_rule_test:
      - {alertname: RaftlineConnectionsDropped, eval_time: 20m}
      - alertname: RaftlineConnectionsDropped
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 keeps dropping connections at a limit
              description: Its log names the client and the limit. Mend the client, or raise the limit.

  - interval: 1m
    input_series:
      - series: raftline_failed_logins_total{job="raftline",instance="b1"}
        values: 0+1x19 30+10x40
    alert_rule_test:
      - {alertname: RaftlineLoginsFailing, eval_time: 20m}
      - alertname: RaftlineLoginsFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: raftline keeps refusing logins
              description: A client has an old password or token, or someone is guessing. The nodes' logs have the address.

  # With every controller gone, no series is left to say that none is active. Other jobs are no clusters.
  - interval: 1m
    input_series:
      - series: up{job="raftline",instance="c1"}
        values: 1x19 0x40
      - series: raftline_controller_active{job="raftline",instance="c1"}
        values: 1x19 stale
      - series: up{job="web",instance="w1"}
        values: 0x60
    alert_rule_test:
      - {alertname: RaftlineNodeDown, eval_time: 19m}
      - alertname: RaftlineNoActiveController
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline}
            exp_annotations:
              summary: raftline has no active controller
              description: Nothing can fail over or change. Start a majority of the controllers.

  - interval: 1m
    input_series:
      - series: raftline_cluster_stalled_partitions{job="raftline",instance="b1"}
        values: 0x19 4x40
    alert_rule_test:
      - {alertname: RaftlinePartitionsStalled, eval_time: 20m}
      - alertname: RaftlinePartitionsStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline}
            exp_annotations:
              summary: 4 partitions need a hung or full disk to take writes
              description: "`raftline cluster status` names the brokers."

  - interval: 1m
    input_series:
      - series: raftline_broker_damaged_leaders{job="raftline",instance="b1"}
        values: 0x19 1x40
    alert_rule_test:
      - {alertname: RaftlineOnlyCopyDamaged, eval_time: 20m}
      - alertname: RaftlineOnlyCopyDamaged
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 leads damaged partitions that have no other copy
              description: "`raftline log verify` on its data directory says what is missing."

  - interval: 1m
    input_series:
      - series: raftline_cluster_ailing_brokers{job="raftline",instance="b1",ailment="disk-hung"}
        values: 0x19 1x40
    alert_rule_test:
      - {alertname: RaftlineBrokerAiling, eval_time: 20m}
      - alertname: RaftlineBrokerAiling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, ailment: disk-hung}
            exp_annotations:
              summary: 1 brokers give way because of disk-hung
              description: "`raftline cluster status` names them, and says what to do."

  - interval: 1m
    input_series:
      - series: raftline_broker_doubts_time{job="raftline",instance="b1"}
        values: 0x19 1x40
    alert_rule_test:
      - {alertname: RaftlineTimeInDoubt, eval_time: 20m}
      - alertname: RaftlineTimeInDoubt
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 deletes nothing by age
              description: The nodes' clocks disagree, or keep jumping. Set them.

  - interval: 1m
    input_series:
      - series: raftline_disk_set_aside_bytes{job="raftline",instance="b1",kind="kept"}
        values: 0x19 900x40
    alert_rule_test:
      - {alertname: RaftlineRecordsSetAside, eval_time: 20m}
      - alertname: RaftlineRecordsSetAside
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1, kind: kept}
            exp_annotations:
              summary: b1 has set aside records that may have no other copy
              description: Read them with `raftline log dump --set-aside`, and then remove them.

  # The source of main goes down. The groups' offsets age too, which needs no alert of its own.
  - interval: 1m
    input_series:
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="main",state="mirroring"}
        values: 3x60
      - series: raftline_mirror_source_up{job="raftline",instance="b1",mirror="main"}
        values: 1x19 0x40
      - series: raftline_mirror_groups_age_seconds{job="raftline",instance="b1",mirror="main"}
        values: 1x19 60+60x40
    alert_rule_test:
      - {alertname: RaftlineMirrorSourceDown, eval_time: 20m}
      - {alertname: RaftlineMirrorGroupOffsetsOld, eval_time: 40m}
      - alertname: RaftlineMirrorSourceDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, mirror: main}
            exp_annotations:
              summary: Mirror main cannot read its source
              description: "`raftline mirror status` says why. If the source is gone for good, promote the mirror with `--force`."

  # Another broker becomes the coordinator while the alert is pending.
  - interval: 1m
    input_series:
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="main",state="mirroring"}
        values: 2x32 stale
      - series: raftline_mirror_topics{job="raftline",instance="b2",mirror="main",state="mirroring"}
        values: _x33 2x27
      - series: raftline_mirror_lag_seconds{job="raftline",instance="b1",mirror="main",topic="orders"}
        values: 0x19 60+60x12 stale
      - series: raftline_mirror_lag_seconds{job="raftline",instance="b2",mirror="main",topic="orders"}
        values: _x33 840+60x27
      - series: raftline_mirror_lag_seconds{job="raftline",instance="b2",mirror="main",topic="audit"}
        values: _x33 0x27
    alert_rule_test:
      - {alertname: RaftlineMirrorLagging, eval_time: 20m}
      - alertname: RaftlineMirrorLagging
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, mirror: main}
            exp_annotations:
              summary: Mirror main is more than 5 minutes behind its source
              description: "`raftline mirror status` names the topics. Look at the throttle, and at the link to the source."

  - interval: 1m
    input_series:
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="main",state="mirroring"}
        values: 3x60
      - series: raftline_mirror_source_up{job="raftline",instance="b1",mirror="main"}
        values: 1x60
      - series: raftline_mirror_groups_age_seconds{job="raftline",instance="b1",mirror="main"}
        values: 1x19 60+60x40
    alert_rule_test:
      - {alertname: RaftlineMirrorGroupOffsetsOld, eval_time: 20m}
      - alertname: RaftlineMirrorGroupOffsetsOld
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, mirror: main}
            exp_annotations:
              summary: Mirror main has not copied all groups' offsets for over 5 minutes
              description: Consumers that move here would repeat records. `raftline mirror status` says why.

  - interval: 1m
    input_series:
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="main",state="failed"}
        values: 0x19 2x40
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="main",state="paused"}
        values: 0x60
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="other",state="paused"}
        values: 1x60
    alert_rule_test:
      - {alertname: RaftlineMirrorTopicFailed, eval_time: 20m}
      - alertname: RaftlineMirrorTopicFailed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, mirror: main}
            exp_annotations:
              summary: Mirror main has stopped copying 2 topics
              description: "`raftline mirror status` names them, and says why."

  # A paused mirror has every fault, and raises no alert. Its source is down only from the 40th minute.
  - interval: 1m
    input_series:
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="main",state="mirroring"}
        values: 3x19 0x40
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="main",state="paused"}
        values: 0x19 2x40
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="main",state="failed"}
        values: 0x19 1x40
      - series: raftline_mirror_topics{job="raftline",instance="b1",mirror="other",state="mirroring"}
        values: 1x60
      - series: raftline_mirror_source_up{job="raftline",instance="b1",mirror="main"}
        values: 1x39 0x20
      - series: raftline_mirror_groups_age_seconds{job="raftline",instance="b1",mirror="main"}
        values: 1x19 60+60x40
      - series: raftline_mirror_lag_seconds{job="raftline",instance="b1",mirror="main",topic="orders"}
        values: 0x19 60+60x40
    alert_rule_test:
      - {alertname: RaftlineMirrorGroupOffsetsOld, eval_time: 39m}
      - {alertname: RaftlineMirrorSourceDown, eval_time: 60m}
      - {alertname: RaftlineMirrorLagging, eval_time: 60m}
      - {alertname: RaftlineMirrorTopicFailed, eval_time: 60m}

  - interval: 1m
    input_series:
      - series: raftline_backup_overdue{job="raftline",instance="c1"}
        values: 0x19 1x40
    alert_rule_test:
      - {alertname: RaftlineBackupOverdue, eval_time: 22m}
      - alertname: RaftlineBackupOverdue
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: raftline has stopped making recovery points
              description: A restore would lack the newest records, and the disks keep them. `raftline cluster status` says why.

  - interval: 1m
    input_series:
      - series: raftline_self_repair_stranded_partitions{job="raftline", instance="controller-1"}
        values: 0x19 12x40
    alert_rule_test:
      - {alertname: RaftlineReplicasNotRebuilt, eval_time: 22m}
      - alertname: RaftlineReplicasNotRebuilt
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: raftline cannot rebuild the replicas of a broker that is gone
              description: This needs a person. `raftline cluster repair` says what holds it back.

  - interval: 1m
    input_series:
      - series: raftline_refusals_total{job="raftline",instance="b1"}
        values: 0+5x19 100+60x40
    alert_rule_test:
      - {alertname: RaftlineManyRefusals, eval_time: 28m}
      - alertname: RaftlineManyRefusals
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: raftline keeps refusing requests
              description: A client lacks a right, or someone is probing. `raftline audit` says who was refused what.

  - interval: 1m
    input_series:
      - series: raftline_audit_waiting_entries{job="raftline",instance="b1"}
        values: 0 3 0 9 9 9 0x13 7x40
    alert_rule_test:
      - {alertname: RaftlineAuditTrailNotStored, eval_time: 26m}
      - alertname: RaftlineAuditTrailNotStored
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 cannot store its audit events
              description: They wait in its memory, and a restart loses them. Its log says why. Look at the topic __raftline_audit.

  - interval: 1m
    input_series:
      - series: raftline_audit_lost_events_total{job="raftline",instance="b1"}
        values: 0x20 50x40
    alert_rule_test:
      - {alertname: RaftlineAuditEventsLost, eval_time: 20m}
      - alertname: RaftlineAuditEventsLost
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 has lost audit events
              description: Too many were waiting to be stored, so the audit trail has a gap. Its log says why.

  - interval: 1m
    input_series:
      - series: raftline_oidc_has_keys{job="raftline",instance="b1"}
        values: 1x19 0x40
    alert_rule_test:
      - {alertname: RaftlineOidcKeysMissing, eval_time: 22m}
      - alertname: RaftlineOidcKeysMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 lacks the identity provider's keys
              description: It refuses every token. Its log says why it cannot fetch them from --oidc-issuer.

  - interval: 1m
    input_series:
      - series: raftline_oidc_keys_age_seconds{job="raftline",instance="b1"}
        values: 60x19 60+60x90
    alert_rule_test:
      - {alertname: RaftlineOidcKeysOld, eval_time: 80m}
      - alertname: RaftlineOidcKeysOld
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline, instance: b1}
            exp_annotations:
              summary: b1 has not fetched the identity provider's keys for over an hour
              description: It would refuse tokens with a new key, and take those with a withdrawn one. Its log says why.

  - interval: 1m
    input_series:
      - series: raftline_allows_plaintext{job="raftline",instance="b1"}
        values: 0x19 1x600 stale _x3 1x900
    alert_rule_test:
      - {alertname: RaftlinePlaintextAllowed, eval_time: 24h}
      - alertname: RaftlinePlaintextAllowed
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: warning, job: raftline}
            exp_annotations:
              summary: raftline has allowed plain text for a day
              description: Whoever connects without TLS has every right. Move the last clients, and turn --allow-plaintext off.
