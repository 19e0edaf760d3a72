groups:
  - name: sigmaserve
    rules:
      - alert: SigmaserveDown
        expr: up{job="sigmaserve"} == 0
        for: 2m
        annotations:
          summary: Prometheus cannot scrape the service.

      - alert: SigmaserveErrors
        expr: |
          sum(rate(sigmaserve_requests_total{route=~"/predict.*|/explain|/v2/infer", status=~"500|504"}[5m]))
          / sum(rate(sigmaserve_requests_total{route=~"/predict.*|/explain|/v2/infer"}[5m])) > 0.01
        for: 5m
        annotations:
          summary: Over 1% of requests fail or miss their deadline.

      - alert: SigmaserveSlow
        expr: |
          histogram_quantile(0.95,
            sum by (le) (rate(sigmaserve_request_seconds_bucket{route="/predict"}[5m]))) > 2.5
        for: 10m
        annotations:
          summary: The 95th percentile of /predict latency is above 2.5 s.

      - alert: SigmaserveSaturated
        expr: |
          sum(avg_over_time(sigmaserve_admitted_requests[5m])) / sum(sigmaserve_max_requests) > 0.8
        for: 5m
        annotations:
          summary: Requests in progress average over 80% of --max-requests.

      - alert: SigmaserveRefusing
        expr: |
          sum(rate(sigmaserve_rejections_total{reason=~"requests|bytes"}[5m]))
          / sum(rate(sigmaserve_requests_total{route=~"/predict.*|/explain|/v2/infer"}[5m])) > 0.05
        for: 5m
        annotations:
          summary: Over 5% of requests are refused by --max-requests or --max-admitted-bytes.

      # Both drift alerts require 100 predictions per hour, because a mean of fewer is too noisy.
      - alert: SigmaserveSigmaDrift
        expr: |
          sum by (model, modality) (increase(sigmaserve_sigma_sum[1h]))
          / (sum by (model, modality) (increase(sigmaserve_sigma_count[1h])) >= 100)
          - avg by (model, modality) (sigmaserve_baseline_sigma) > 0.1
        for: 15m
        annotations:
          summary: Mean {{ $labels.modality }} sigma is over 0.1 above that of the calibration rows.

      - alert: SigmaserveReviewDrift
        expr: |
          abs(
            sum by (model, modalities) (increase(sigmaserve_answers_total{needs_review="true"}[1h]))
            / (sum by (model, modalities) (increase(sigmaserve_answers_total[1h])) >= 100)
            - avg by (model, modalities) (sigmaserve_baseline_review_ratio)
          ) > 0.15
        for: 15m
        annotations:
          summary: The review rate of {{ $labels.modalities }} is over 0.15 from that of the calibration rows.
