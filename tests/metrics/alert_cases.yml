# For `promtool test rules`. test_prometheus.py puts the shipped rules beside a copy of this file.
# Each case reads Prometheus's ALERTS series, so that it pins when a rule fires, not its wording.
rule_files: [alerts.yml]
tests:
  - name: the soft mark fires after five minutes, once for two exporters, and ends
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_queue_state{job="j",instance="1",queue="a",state="soft"}', values: 1x10 0x5}
      - {series: 'celery_watermarks_queue_state{job="j",instance="2",queue="a",state="soft"}', values: 1x10 0x5}
      - {series: 'celery_watermarks_queue_state{job="j",queue="b",state="ok"}', values: 1x15}
    promql_expr_test:
      - expr: &soft count by (queue) (ALERTS{alertname="WatermarksSoftMark",alertstate="firing"})
        eval_time: 4m
      - {expr: *soft, eval_time: 6m, exp_samples: &queue_a [{labels: '{queue="a"}', value: 1}]}
      - {expr: *soft, eval_time: 12m}

  - name: saturated fires only where limits are enforced
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_queue_state{job="j",queue="a",state="saturated"}', values: 1x5}
      - {series: 'celery_watermarks_queue_enforced{job="j",queue="a"}', values: 1x5}
      - {series: 'celery_watermarks_queue_state{job="j",queue="b",state="saturated"}', values: 1x5}
      - {series: 'celery_watermarks_queue_enforced{job="j",queue="b"}', values: 0x5}
    promql_expr_test:
      - expr: &saturated count by (queue) (ALERTS{alertname="WatermarksSaturated",alertstate="firing"})
        eval_time: 2m
        exp_samples: *queue_a

  - name: saturated fires for refusals between scrapes
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_refused_total{job="j",queue="a"}', values: 0+5x5 25x5}
    promql_expr_test:
      - {expr: *saturated, eval_time: 4m, exp_samples: *queue_a}
      - {expr: *saturated, eval_time: 10m}

  - name: no consumer outlasts a restart of the workers
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_queue_unattended{job="j",queue="a"}', values: 3x10}
      - {series: 'celery_watermarks_queue_unattended{job="j",queue="b"}', values: 0x3 9x2 0x3}
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WatermarksNoConsumer",alertstate="firing"})
        eval_time: 6m
        exp_samples: *queue_a

  - name: an old backlog
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_queue_oldest_age_seconds{job="j",queue="a"}', values: 0+60x25}
    promql_expr_test:
      - expr: &old count by (queue) (ALERTS{alertname="WatermarksOldBacklog",alertstate="firing"})
        eval_time: 19m
      - {expr: *old, eval_time: 22m, exp_samples: *queue_a}

  - name: dead letters rise; old ones and a restart of Redis do not count
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_buried_total{job="j",queue="a",reason="failed"}', values: 0x2 1x30}
      - {series: 'celery_watermarks_buried_total{job="j",queue="b",reason="failed"}', values: 7x2 0x30}
    promql_expr_test:
      - expr: &rising count by (queue) (ALERTS{alertname="WatermarksDeadLettersRising",alertstate="firing"})
        eval_time: 5m
        exp_samples: *queue_a
      - {expr: *rising, eval_time: 25m}

  - name: trimmed work fires, and trimmed refusals do not
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_dead_letters_trimmed_total{job="j",queue="a",kind="work"}', values: 0 0 1x5}
      - {series: 'celery_watermarks_dead_letters_trimmed_total{job="j",queue="b",kind="expendable"}', values: 0+9x7}
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WatermarksDeadLettersTrimmed",alertstate="firing"})
        eval_time: 5m
        exp_samples: *queue_a

  - name: letters past their soft mark
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_dead_letters_piled_up{job="j",queue="a"}', values: 0 0 1x5}
      - {series: 'celery_watermarks_dead_letters_piled_up{job="j",queue="b"}', values: 0x7}
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WatermarksDeadLettersPiledUp",alertstate="firing"})
        eval_time: 5m
        exp_samples: *queue_a

  - name: a stuck outbox
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_outbox_oldest_age_seconds{job="j"}', values: 0+60x12 0x3}
    promql_expr_test:
      - expr: &stuck count by (job) (ALERTS{alertname="WatermarksOutboxStuck",alertstate="firing"})
        eval_time: 9m
      - {expr: *stuck, eval_time: 12m, exp_samples: &job_j [{labels: '{job="j"}', value: 1}]}
      - {expr: *stuck, eval_time: 14m}

  - name: blind when no exporter of a job reads Redis
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_up{job="j"}', values: 1 0x5}
      - {series: 'celery_watermarks_up{job="k",instance="1"}', values: 0x6}
      - {series: 'celery_watermarks_up{job="k",instance="2"}', values: 1x6}
    promql_expr_test:
      - expr: &blind count by (job) (ALERTS{alertname="WatermarksExporterBlind",alertstate="firing"})
        eval_time: 2m
      - {expr: *blind, eval_time: 4m, exp_samples: *job_j}

  - name: blind when the database is down
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_up{job="j"}', values: 1x5}
      - {series: 'celery_watermarks_database_up{job="j"}', values: 0x5}
    promql_expr_test:
      - {expr: *blind, eval_time: 4m, exp_samples: *job_j}

  - name: blind when one job's exporter has gone
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_up{job="j"}', values: 1 1 stale}
      - {series: 'celery_watermarks_up{job="k"}', values: 1x9}
    promql_expr_test:
      - {expr: *blind, eval_time: 8m, exp_samples: *job_j}

  - name: blind when there has never been one
    interval: 1m
    promql_expr_test:
      - {expr: *blind, eval_time: 4m, exp_samples: [{labels: '{}', value: 1}]}

  - name: a long wait goes by the soft mark, or else by half of the hard one
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_queue_expected_wait_seconds{job="j",queue="a"}', values: 40x10}
      - {series: 'celery_watermarks_queue_hard_wait_seconds{job="j",queue="a"}', values: 60x10}
      - {series: 'celery_watermarks_queue_expected_wait_seconds{job="j",queue="b"}', values: 40x10}
      - {series: 'celery_watermarks_queue_soft_wait_seconds{job="j",queue="b"}', values: 50x10}
      - {series: 'celery_watermarks_queue_hard_wait_seconds{job="j",queue="b"}', values: 60x10}
      - {series: 'celery_watermarks_queue_expected_wait_seconds{job="j",queue="c"}', values: 999x10}
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WatermarksLongWait",alertstate="firing"})
        eval_time: 6m
        exp_samples: *queue_a

  - name: one burst of a tenant's refusals does not fire
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_tenant_refused_recently{job="j",queue="a",tenant="t"}', values: 9x20}
      - {series: 'celery_watermarks_tenant_refused_recently{job="j",queue="b",tenant="t"}', values: _x10 9x5}
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WatermarksTenantRefused",alertstate="firing"})
        eval_time: 16m
        exp_samples: *queue_a

  - name: blocked work near its half of the hard mark
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_queue_messages{job="j",queue="a",state="blocked"}', values: 45x10}
      - {series: 'celery_watermarks_queue_hard_mark{job="j",queue="a"}', values: 100x10}
      - {series: 'celery_watermarks_queue_messages{job="j",queue="b",state="blocked"}', values: 10x10}
      - {series: 'celery_watermarks_queue_messages{job="j",queue="b",state="ready"}', values: 80x10}
      - {series: 'celery_watermarks_queue_hard_mark{job="j",queue="b"}', values: 100x10}
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WatermarksBlockedBacklog",alertstate="firing"})
        eval_time: 6m
        exp_samples: *queue_a

  - name: failing tasks and overdue leases fire once they have lasted
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_queue_failing{job="j",queue="a"}', values: 1x10}
      - {series: 'celery_watermarks_queue_failing{job="j",queue="b"}', values: 0x4 1 1 0}
      - {series: 'celery_watermarks_queue_overdue_leases{job="j",queue="a"}', values: 2x10}
      - {series: 'celery_watermarks_queue_overdue_leases{job="j",queue="b"}', values: 0x3 1x3}
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WatermarksTasksFailing",alertstate="firing"})
        eval_time: 6m
        exp_samples: *queue_a
      - expr: count by (queue) (ALERTS{alertname="WatermarksOverdueLease",alertstate="firing"})
        eval_time: 6m
        exp_samples: *queue_a

  - name: a paused task and a stopped throttle fire after an hour
    interval: 1m
    input_series:
      - {series: 'celery_watermarks_task_paused_seconds{job="j",task="t"}', values: 0+60x70}
      - {series: 'celery_watermarks_throttle_concurrency{job="j",queue="a",throttle="crm"}', values: 0x70}
      - {series: 'celery_watermarks_throttle_concurrency{job="j",queue="b",throttle="crm"}', values: 2x70}
    promql_expr_test:
      - expr: &paused count by (task) (ALERTS{alertname="WatermarksTaskPaused",alertstate="firing"})
        eval_time: 59m
      - {expr: *paused, eval_time: 62m, exp_samples: [{labels: '{task="t"}', value: 1}]}
      - expr: count by (queue) (ALERTS{alertname="WatermarksThrottleStopped",alertstate="firing"})
        eval_time: 62m
        exp_samples: *queue_a
