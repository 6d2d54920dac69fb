# Prometheus alerts for Pontoon. Each cluster is one job, whose name starts with "pontoon".
# The runbook is docs/runbook.md, with a heading for each alert.
groups:
  - name: pontoon-metadata
    rules:
      - alert: PontoonNoLeader
        expr: max by (job) (up{job=~"pontoon.*"}) unless max by (job) (pontoon_leader == 1)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no leader, so metadata requests wait"

      - alert: PontoonMemberDown
        expr: max by (job) (pontoon_voters_unreachable and pontoon_leader == 1) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The leader of {{ $labels.job }} does not hear from {{ $value }} of its voters"

      - alert: PontoonMemberBehind
        expr: max by (job) (pontoon_voters_behind and pontoon_leader == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A voter of {{ $labels.job }} does not keep up"

      - alert: PontoonScrapeFailing
        expr: up{job=~"pontoon.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot read {{ $labels.instance }}"

      - alert: PontoonLeaderFlapping
        expr: sum by (job) (increase(pontoon_events_total{kind="leader"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has changed its leader over 5 times in 15 minutes"

      - alert: PontoonSlowDisk
        expr: |
          histogram_quantile(0.9, rate(pontoon_raft_log_sync_seconds_bucket[5m])) > 0.025
          or pontoon_raft_log_sync_pending_seconds > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is slow to sync the Raft log"

      - alert: PontoonMetadataDiskLow
        expr: pontoon_store_disk_free_bytes < (pontoon_rocksdb_file_bytes + 2 * 2^30)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B free for its store"

      - alert: PontoonStoreStalled
        expr: avg_over_time(pontoon_rocksdb_write_stalled[10m]) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "RocksDB on {{ $labels.instance }} is holding up writes"

      - alert: PontoonSlowRequests
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(pontoon_nfs_request_seconds_bucket[5m])))
          > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of NFS requests to {{ $labels.job }} take more than a second"

      - alert: PontoonVersionsDiffer
        expr: count by (job) (count by (job, version) (pontoon_build_info)) > 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "The nodes of {{ $labels.job }} have run different versions for hours"

  - name: pontoon-data
    rules:
      - alert: PontoonDataServerDown
        expr: |
          max by (job, server) (pontoon_data_server_up and pontoon_data_server_in_service == 1)
          == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Data server {{ $labels.server }} is down"

      - alert: PontoonDataServerFull
        expr: |
          min by (job, server) (pontoon_data_server_free_bytes / pontoon_data_server_size_bytes)
          < 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Data server {{ $labels.server }} has {{ $value | humanizePercentage }} free"

      - alert: PontoonDataServerSlow
        expr: max by (job, server) (pontoon_data_server_oldest_call_seconds) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Data server {{ $labels.server }} takes seconds to answer"

      - alert: PontoonDataAtRisk
        expr: |
          max by (job) (pontoon_stale_copies + pontoon_missing_copies + pontoon_unreachable_copies
                        and pontoon_leader == 1) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} copies of segments in {{ $labels.job }} are stale, missing or away"

      - alert: PontoonDataUnavailable
        expr: >-
          sum by (job) (increase(pontoon_events_total{kind="copy-failing"}[15m])) > 0
          or max by (job) (max_over_time(pontoon_unavailable_segments[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A segment in {{ $labels.job }} has no usable copy, so I/O there fails"

      - alert: PontoonCopyDamaged
        expr: sum by (job) (increase(pontoon_events_total{kind="copy-damaged"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A scrub of {{ $labels.job }} has found a bad copy"

      - alert: PontoonObjectiveUnmet
        expr: max by (job) (pontoon_unmet_segments) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} segments in {{ $labels.job }} cannot meet their objective"

      - alert: PontoonScheduleFailing
        expr: sum by (job) (increase(pontoon_events_total{kind="schedule-failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A scheduled snapshot in {{ $labels.job }} was not taken"

      - alert: PontoonReplicationLate
        expr: max by (job) (pontoon_replications_late) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replication of {{ $value }} volumes in {{ $labels.job }} is late or failing"

  - name: pontoon-clients
    rules:
      - alert: PontoonClientFallback
        expr: max by (job) (pontoon_clients_fallen_back) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clients of {{ $labels.job }} send their data through the leader"

      - alert: PontoonDataServerUnreachable
        expr: |
          sum by (job, server) (increase(pontoon_layouterror_unreachable_total[5m])) > 0
          and max by (job, server) (pontoon_data_server_up) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients cannot reach data server {{ $labels.server }}, though the leader can"
