# Prometheus alert rules for celery-watermarks.
# Every exporter of one broker reports the same figures, so each rule takes the maximum over a job.
groups:
  - name: celery-watermarks
    rules:
      - alert: WatermarksSoftMark
        expr: max by (job, queue) (celery_watermarks_queue_state{state!="ok"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} has passed its soft mark.
          description: Add workers, or find who floods it with `watermarks status`.

      - alert: WatermarksSaturated
        expr: >-
          max by (job, queue) (celery_watermarks_queue_state{state="saturated"}) > 0
          and max by (job, queue) (celery_watermarks_queue_enforced) > 0
          or max by (job, queue) (increase(celery_watermarks_refused_total[2m])) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Queue {{ $labels.queue }} refuses new work.
          description: Add workers, or raise its hard mark for a time with `watermarks set`.

      - alert: WatermarksNoConsumer
        expr: max by (job, queue) (celery_watermarks_queue_unattended) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Queue {{ $labels.queue }} has ready messages and no consumer.
          description: Start a worker for it, or correct the route.

      - alert: WatermarksOldBacklog
        expr: max by (job, queue) (celery_watermarks_queue_oldest_age_seconds) > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A message has been ready in queue {{ $labels.queue }} for over 15 minutes.
          description: Add workers, or resume the queue if it is paused.

      - alert: WatermarksLongWait
        expr: >-
          max by (job, queue) (celery_watermarks_queue_expected_wait_seconds)
          > (
            max by (job, queue) (celery_watermarks_queue_soft_wait_seconds)
            or max by (job, queue) (celery_watermarks_queue_hard_wait_seconds) / 2
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: New work in queue {{ $labels.queue }} waits longer than its mark allows.
          description: Add workers, or find what is slow with `watermarks top --by task`.

      - alert: WatermarksTenantRefused
        expr: max by (job, queue, tenant) (celery_watermarks_tenant_refused_recently) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} keeps refusing tenant {{ $labels.tenant }}.
          description: See `watermarks top --by tenant`. Bulk work should be sent with feed.

      - alert: WatermarksBlockedBacklog
        expr: >-
          max by (job, queue) (celery_watermarks_queue_messages{state="blocked"})
          > 0.4 * max by (job, queue) (celery_watermarks_queue_hard_mark)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Blocked work holds over 40% of queue {{ $labels.queue }}, and is refused at half.
          description: '`watermarks peek --state blocked` shows what it waits for.'

      - alert: WatermarksTasksFailing
        expr: max by (job, queue) (celery_watermarks_queue_failing) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The tasks of queue {{ $labels.queue }} keep failing.
          description: Find which with `watermarks top --by task`, and pause it with `pause --task`.

      - alert: WatermarksOverdueLease
        expr: max by (job, queue) (celery_watermarks_queue_overdue_leases) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A task of queue {{ $labels.queue }} is taking far longer than it usually does.
          description: '`watermarks leases` names its worker, and can release it.'

      - alert: WatermarksTaskPaused
        expr: max by (job, task) (celery_watermarks_task_paused_seconds) > 3600
        labels:
          severity: warning
        annotations:
          summary: Task {{ $labels.task }} has been paused for over an hour.
          description: Its messages are piling up. End the pause with `watermarks resume --task`.

      - alert: WatermarksThrottleStopped
        expr: max by (job, queue, throttle) (celery_watermarks_throttle_concurrency) == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Throttle {{ $labels.throttle }} has let no task start for an hour.
          description: End its override with `watermarks throttles NAME --clear`.

      - alert: WatermarksDeadLettersRising
        expr: max by (job, queue, reason) (increase(celery_watermarks_buried_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} is burying messages ({{ $labels.reason }}).
          description: See `watermarks dead list`, mend the cause, and replay them.

      - alert: WatermarksDeadLettersPiledUp
        expr: max by (job, queue) (celery_watermarks_dead_letters_piled_up) > 0
        labels:
          severity: warning
        annotations:
          summary: The dead letters of queue {{ $labels.queue }} are past their soft mark.
          description: >-
            Replay or discard them. At a quarter of maxmemory, or 1 GB without one, the queue
            refuses new work.

      - alert: WatermarksDeadLettersTrimmed
        expr: >-
          max by (job, queue)
          (increase(celery_watermarks_dead_letters_trimmed_total{kind="work"}[1h])) > 0
        labels:
          severity: critical
        annotations:
          summary: Dead letters of queue {{ $labels.queue }} were deleted for lack of room.
          description: Replay or discard its dead letters, or raise max_dead and max_dead_bytes.

      - alert: WatermarksOutboxStuck
        expr: max by (job) (celery_watermarks_outbox_oldest_age_seconds) > 300
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A committed task has waited in the outbox for over 5 minutes.
          description: Check that a relay runs, and read the row's last error in the admin.

      - alert: WatermarksExporterBlind
        expr: >-
          max by (job) (celery_watermarks_up) == 0
          or max by (job) (celery_watermarks_database_up) == 0
          or (
            max by (job) (max_over_time(celery_watermarks_up[1d]))
            unless max by (job) (celery_watermarks_up)
          )
          or absent(max_over_time(celery_watermarks_up[1d]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Nothing reports on the queues, so the other alerts cannot fire.
          description: Check Redis, the database and the exporter. Its log names the cause.
