# Every gateway reports the whole fleet, so each rule takes the max over them, never the sum.
groups:
  - name: celery-ensemble
    rules:
      - alert: EnsembleMetricsMissing
        expr: absent(ensemble_dead_letters)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gateway gives metrics, so no other alert can fire. Check the gateway and Redis.

      - alert: EnsembleQueueHasNoWorker
        expr: >-
          max by (queue) (ensemble_queue_depth{queue!="ensemble-webhooks"}) > 0
          unless max by (queue) (ensemble_workers) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Work waits on {{ $labels.queue }}, and no worker serves it. Run `ensemble doctor`.

      - alert: EnsembleCriticalWorkWaits
        expr: max by (queue) (ensemble_queue_oldest_seconds{level="CRITICAL"}) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: CRITICAL work on {{ $labels.queue }} has waited over a minute for a slot. Add workers.

      - alert: EnsembleBacklogIsOld
        expr: max by (queue) (ensemble_queue_oldest_seconds) > 7200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Work on {{ $labels.queue }} has waited over two hours, for all its aging. Add workers.

      - alert: EnsembleJobsFail
        expr: >-
          max by (queue) (increase(ensemble_jobs_finished_total{state="FAILED"}[15m])) >= 5
          and
          max by (queue) (increase(ensemble_jobs_finished_total{state="FAILED"}[15m]))
          / sum by (queue) (max by (queue, state) (increase(ensemble_jobs_finished_total[15m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the jobs on {{ $labels.queue }} fail. Run `ensemble jobs --state failed`.

      - alert: EnsembleLeasesLapse
        expr: max by (queue) (increase(ensemble_lease_lapses_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Workers of {{ $labels.queue }} die or stall while they hold work. Check their memory and logs.

      - alert: EnsembleDeadLetters
        expr: max(ensemble_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: Some messages could not be run. Run `ensemble dead`.

      - alert: EnsembleReviewsWait
        expr: max(ensemble_reviews_pending) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: Reviews have been pending for four hours on end. Run `ensemble reviews`.

      - alert: EnsembleLimitHoldsWork
        expr: max by (limit) (ensemble_limit_waiting) > 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 100 calls wait for the rate limit {{ $labels.limit }}. More workers will not help.
