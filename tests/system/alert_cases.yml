# For `promtool test rules`. Each case has a quiet hour, in which no alert may even be pending, and
# then trouble. Series have a sample a minute; rules run less often, to save time.
rule_files: [../../configs/monitoring/alerts.yml]
evaluation_interval: 4m

tests:
  - name: no node leads
    interval: 1m
    input_series:
      - {series: 'up{job="pontoon", instance="a"}', values: 1x120}
      - {series: 'pontoon_leader{job="pontoon", instance="a"}', values: 1x60 0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: &firing count by (alertname, server) (ALERTS{alertstate="firing"})
        eval_time: 68m
        exp_samples:
          - {labels: '{alertname="PontoonNoLeader"}', value: 1}

  - name: no node answers
    interval: 1m
    input_series:
      - {series: 'up{job="pontoon", instance="a"}', values: 1x60 0x60}
      - {series: 'pontoon_leader{job="pontoon", instance="a"}', values: 1x60 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 72m
        exp_samples:
          - {labels: '{alertname="PontoonNoLeader"}', value: 1}
          - {labels: '{alertname="PontoonScrapeFailing"}', value: 1}

  - name: only the leader's view of the voters counts
    interval: 1m
    input_series:
      - {series: 'pontoon_leader{job="pontoon", instance="a"}', values: 1x120}
      - {series: 'pontoon_leader{job="pontoon", instance="b"}', values: 0x120}
      - {series: 'pontoon_voters_unreachable{job="pontoon", instance="b"}', values: 2x120}
      - {series: 'pontoon_voters_unreachable{job="pontoon", instance="a"}', values: 0x60 1x60}
      - {series: 'pontoon_voters_behind{job="pontoon", instance="a"}', values: 0x60 1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 76m
        exp_samples:
          - {labels: '{alertname="PontoonMemberDown"}', value: 1}
          - {labels: '{alertname="PontoonMemberBehind"}', value: 1}

  - name: a rolling restart is no flapping
    interval: 1m
    input_series:
      - {series: 'pontoon_events_total{job="pontoon", instance="a", kind="leader"}', values: 0x30 1 2 3x27 4+1x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 72m
        exp_samples:
          - {labels: '{alertname="PontoonLeaderFlapping"}', value: 1}

  - name: a slow disk
    interval: 1m
    input_series:
      - {series: 'pontoon_raft_log_sync_seconds_bucket{job="pontoon", instance="a", le="0.01"}', values: 0+60x60 3600x60}
      - {series: 'pontoon_raft_log_sync_seconds_bucket{job="pontoon", instance="a", le="0.1"}', values: 0+60x120}
      - {series: 'pontoon_raft_log_sync_seconds_bucket{job="pontoon", instance="a", le="+Inf"}', values: 0+60x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 76m
        exp_samples:
          - {labels: '{alertname="PontoonSlowDisk"}', value: 1}

  - name: a disk that hangs
    interval: 1m
    input_series:
      - {series: 'pontoon_raft_log_sync_pending_seconds{job="pontoon", instance="a"}', values: 0.001x60 60+60x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 72m
        exp_samples:
          - {labels: '{alertname="PontoonSlowDisk"}', value: 1}

  - name: a store that outgrows its disk
    interval: 1m
    input_series:
      - {series: 'pontoon_store_disk_free_bytes{job="pontoon", instance="a"}', values: 50000000000x120}
      - {series: 'pontoon_rocksdb_file_bytes{job="pontoon", instance="a"}', values: 1000000000x60 49000000000x60}
      - {series: 'pontoon_rocksdb_write_stalled{job="pontoon", instance="a"}', values: 0x30 1 0x28 1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 72m
        exp_samples:
          - {labels: '{alertname="PontoonMetadataDiskLow"}', value: 1}
          - {labels: '{alertname="PontoonStoreStalled"}', value: 1}

  - name: slow requests
    interval: 1m
    input_series:
      - {series: 'pontoon_nfs_request_seconds_bucket{job="pontoon", instance="a", operation="OPEN", le="1"}', values: 0+100x60 6090+90x60}
      - {series: 'pontoon_nfs_request_seconds_bucket{job="pontoon", instance="a", operation="OPEN", le="10"}', values: 0+100x120}
      - {series: 'pontoon_nfs_request_seconds_bucket{job="pontoon", instance="a", operation="OPEN", le="+Inf"}', values: 0+100x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="PontoonSlowRequests"}', value: 1}

  - name: an upgrade that was left half done
    interval: 4m
    input_series:
      - {series: 'pontoon_build_info{job="pontoon", instance="a", version="1"}', values: 1x80}
      - {series: 'pontoon_build_info{job="pontoon", instance="b", version="2"}', values: _x15 1x65}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 308m
        exp_samples:
          - {labels: '{alertname="PontoonVersionsDiffer"}', value: 1}

  - name: a data server in maintenance is not missed
    interval: 1m
    input_series:
      - {series: 'pontoon_data_server_up{job="pontoon", instance="a", server="ds1"}', values: 1x60 0x60}
      - {series: 'pontoon_data_server_in_service{job="pontoon", instance="a", server="ds1"}', values: 1x120}
      - {series: 'pontoon_data_server_up{job="pontoon", instance="a", server="ds2"}', values: 0x120}
      - {series: 'pontoon_data_server_in_service{job="pontoon", instance="a", server="ds2"}', values: 0x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 68m
        exp_samples:
          - {labels: '{alertname="PontoonDataServerDown", server="ds1"}', value: 1}

  - name: a full and slow data server, and one that has never answered
    interval: 1m
    input_series:
      - {series: 'pontoon_data_server_free_bytes{job="pontoon", instance="a", server="ds1"}', values: 10x60 4x60}
      - {series: 'pontoon_data_server_size_bytes{job="pontoon", instance="a", server="ds1"}', values: 100x120}
      - {series: 'pontoon_data_server_oldest_call_seconds{job="pontoon", instance="a", server="ds1"}', values: 0.01x60 20x60}
      - {series: 'pontoon_data_server_free_bytes{job="pontoon", instance="a", server="ds2"}', values: 0x120}
      - {series: 'pontoon_data_server_size_bytes{job="pontoon", instance="a", server="ds2"}', values: 0x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 76m
        exp_samples:
          - {labels: '{alertname="PontoonDataServerFull", server="ds1"}', value: 1}
          - {labels: '{alertname="PontoonDataServerSlow", server="ds1"}', value: 1}

  - name: data at risk
    interval: 1m
    input_series:
      - {series: 'pontoon_leader{job="pontoon", instance="a"}', values: 1x120}
      - {series: 'pontoon_stale_copies{job="pontoon", instance="a"}', values: 0x120}
      - {series: 'pontoon_missing_copies{job="pontoon", instance="a"}', values: 0x120}
      - {series: 'pontoon_unreachable_copies{job="pontoon", instance="a"}', values: 0x60 7x60}
      - {series: 'pontoon_unmet_segments{job="pontoon", instance="a"}', values: 0x60 7x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 96m
        exp_samples:
          - {labels: '{alertname="PontoonDataAtRisk"}', value: 1}
          - {labels: '{alertname="PontoonObjectiveUnmet"}', value: 1}

  - name: one event is enough
    interval: 1m
    input_series:
      - {series: 'pontoon_events_total{job="pontoon", instance="a", kind="copy-failing"}', values: 0x60 1x60}
      - {series: 'pontoon_events_total{job="pontoon", instance="a", kind="copy-damaged"}', values: 0x60 1x60}
      - {series: 'pontoon_events_total{job="pontoon", instance="a", kind="schedule-failed"}', values: 0x60 1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 68m
        exp_samples:
          - {labels: '{alertname="PontoonDataUnavailable"}', value: 1}
          - {labels: '{alertname="PontoonCopyDamaged"}', value: 1}
          - {labels: '{alertname="PontoonScheduleFailing"}', value: 1}

  - name: lost data is not forgotten
    interval: 1m
    input_series:
      - {series: 'pontoon_unavailable_segments{job="pontoon", instance="a"}', values: 1x60 0 1x30 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="PontoonDataUnavailable"}', value: 1}
      - {expr: *firing, eval_time: 110m}

  - name: a firewall, which a dead data server is not
    interval: 1m
    input_series:
      - {series: 'pontoon_clients_fallen_back{job="pontoon", instance="a"}', values: 0x60 2x60}
      - {series: 'pontoon_layouterror_unreachable_total{job="pontoon", instance="a", server="ds1"}', values: 0x60 1+1x60}
      - {series: 'pontoon_data_server_up{job="pontoon", instance="a", server="ds1"}', values: 1x120}
      - {series: 'pontoon_layouterror_unreachable_total{job="pontoon", instance="a", server="ds2"}', values: 0+1x120}
      - {series: 'pontoon_data_server_up{job="pontoon", instance="a", server="ds2"}', values: 0x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 76m
        exp_samples:
          - {labels: '{alertname="PontoonClientFallback"}', value: 1}
          - {labels: '{alertname="PontoonDataServerUnreachable", server="ds1"}', value: 1}

  - name: a replica falls behind
    interval: 1m
    input_series:
      - {series: 'pontoon_replications_late{job="pontoon", instance="a"}', values: 0x60 1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 59m}
      - expr: *firing
        eval_time: 76m
        exp_samples:
          - {labels: '{alertname="PontoonReplicationLate"}', value: 1}
