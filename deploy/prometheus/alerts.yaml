groups:
  - name: rollcast-service
    rules:
      - alert: RollcastDown
        expr: up{job="rollcast"} == 0 or absent(up{job="rollcast"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Rollcast cannot be scraped. Check that it runs, and the key that Prometheus sends.

      - alert: RollcastStoreDown
        expr: rollcast_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store takes no writes. The service's log has the cause.

      - alert: RollcastFailingRequests
        expr: |
          sum by (job) (rate(rollcast_request_seconds_count{status=~"5..", route!="/readyz"}[5m]))
            / sum by (job) (rate(rollcast_request_seconds_count{route!~"/healthz|/readyz|/metrics"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail. If the store is up, add workers or replicas."

      - alert: RollcastSlowForecasts
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (rate(rollcast_request_seconds_bucket{route="/forecast/{series_id}"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest 1% of single forecasts take over 250 ms. See which stage grew.

      - alert: RollcastSweepBehind
        expr: rollcast_sweep_lag_seconds > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Series change faster than they are forecast, so scores lag. Add workers or replicas.

      - alert: RollcastRejectingPoints
        expr: |
          sum by (job, reason) (rate(rollcast_points_rejected_total[10m])) / on (job) group_left () (
            sum by (job) (rate(rollcast_points_accepted_total[10m]))
              + sum by (job) (rate(rollcast_points_rejected_total[10m]))
          ) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of points are rejected. The replies to the sender say why."

      - alert: RollcastModelRefused
        expr: rollcast_refused_models > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A bundle or routes.toml on disk is not in service. GET /models says why.

  # Errors are taken relative to seasonal naive's on the same points, so that a hard day is not mistaken for drift.
  - name: rollcast-quality
    interval: 5m
    rules:
      - record: model:rollcast_relative_error:1d
        expr: |
          sum by (job, model) (increase(rollcast_absolute_error_total[1d]))
            / (sum by (job, model) (increase(rollcast_naive_absolute_error_total[1d])) > 0)
          and sum by (job, model) (increase(rollcast_scored_steps_total[1d])) >= 20

      - alert: RollcastModelDrift
        expr: |
          model:rollcast_relative_error:1d{model!~"builtin|baseline"}
            / quantile_over_time(0.5, model:rollcast_relative_error:1d[7d] offset 1d) > 1.3
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The error of {{ $labels.model }} is over 30% above the week before. Check its inputs, or finetune it.

      - alert: RollcastWorseThanNaive
        expr: model:rollcast_relative_error:1d{model!~"builtin|baseline"} > 1.1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Seasonal naive beats {{ $labels.model }}. GET /scores lists the worst series.

      - alert: RollcastBandTooNarrow
        expr: |
          sum by (job, model) (increase(rollcast_in_band_steps_total[1d]))
            / (sum by (job, model) (increase(rollcast_scored_steps_total[1d])) >= 100) < 0.6
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The 80% band of {{ $labels.model }} holds {{ $value | humanizePercentage }} of the actuals.

      - alert: RollcastMostlyBaseline
        expr: |
          sum by (job, model) (rate(rollcast_forecasts_total{model!~"builtin|baseline", method="baseline"}[1h]))
            / sum by (job, model) (rate(rollcast_forecasts_total[1h])) > 0.5
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The built-in model or the baseline stands in for {{ $labels.model }} most of the time. The forecasts' notes say why.
