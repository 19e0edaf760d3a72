# Input for `promtool test rules`. Each series is healthy for one hour, and then triggers its alert.
rule_files: [../../docker/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sigmaserve"}', values: 1x60 0x90}
    alert_rule_test:
      - {alertname: SigmaserveDown, eval_time: 55m}
      - alertname: SigmaserveDown
        eval_time: 150m
        exp_alerts:
          - exp_labels: {job: sigmaserve}
            exp_annotations: {summary: "Prometheus cannot scrape the service."}
  - interval: 1m
    input_series:
      - {series: 'sigmaserve_requests_total{route="/predict",status="200"}', values: 0+100x150}
      - {series: 'sigmaserve_requests_total{route="/predict",status="500"}', values: 0x60 0+2x90}
    alert_rule_test:
      - {alertname: SigmaserveErrors, eval_time: 55m}
      - alertname: SigmaserveErrors
        eval_time: 150m
        exp_alerts:
          - exp_labels: {}
            exp_annotations: {summary: "Over 1% of requests fail or miss their deadline."}
  - interval: 1m
    input_series:
      - {series: 'sigmaserve_request_seconds_bucket{route="/predict",le="1"}', values: 0+100x60 6000+50x90}
      - {series: 'sigmaserve_request_seconds_bucket{route="/predict",le="5"}', values: 0+100x150}
      - {series: 'sigmaserve_request_seconds_bucket{route="/predict",le="+Inf"}', values: 0+100x150}
    alert_rule_test:
      - {alertname: SigmaserveSlow, eval_time: 55m}
      - alertname: SigmaserveSlow
        eval_time: 150m
        exp_alerts:
          - exp_labels: {}
            exp_annotations: {summary: "The 95th percentile of /predict latency is above 2.5 s."}
  - interval: 1m
    input_series:
      - {series: 'sigmaserve_admitted_requests', values: 20x60 60x90}
      - {series: 'sigmaserve_max_requests', values: 64x150}
    alert_rule_test:
      - {alertname: SigmaserveSaturated, eval_time: 55m}
      - alertname: SigmaserveSaturated
        eval_time: 150m
        exp_alerts:
          - exp_labels: {}
            exp_annotations: {summary: "Requests in progress average over 80% of --max-requests."}
  - interval: 1m
    input_series:
      - {series: 'sigmaserve_requests_total{route="/predict",status="200"}', values: 0+100x150}
      - {series: 'sigmaserve_rejections_total{reason="bytes"}', values: 0x60 0+10x90}
    alert_rule_test:
      - {alertname: SigmaserveRefusing, eval_time: 55m}
      - alertname: SigmaserveRefusing
        eval_time: 150m
        exp_alerts:
          - exp_labels: {}
            exp_annotations: {summary: "Over 5% of requests are refused by --max-requests or --max-admitted-bytes."}
  - interval: 1m
    input_series:
      - {series: 'sigmaserve_sigma_sum{modality="image"}', values: 0+3x60 180+5x90}
      - {series: 'sigmaserve_sigma_count{modality="image"}', values: 0+10x150}
      - {series: 'sigmaserve_baseline_sigma{modality="image"}', values: 0.3x150}
    alert_rule_test:
      - {alertname: SigmaserveSigmaDrift, eval_time: 55m}
      - alertname: SigmaserveSigmaDrift
        eval_time: 150m
        exp_alerts:
          - exp_labels: {modality: image}
            exp_annotations: {summary: "Mean image sigma is over 0.1 above that of the calibration rows."}
  - interval: 1m
    input_series:
      - {series: 'sigmaserve_answers_total{modalities="text",needs_review="true"}', values: 0+2x60 120+9x90}
      - {series: 'sigmaserve_answers_total{modalities="text",needs_review="false"}', values: 0+8x150}
      - {series: 'sigmaserve_baseline_review_ratio{modalities="text"}', values: 0.2x150}
    alert_rule_test:
      - {alertname: SigmaserveReviewDrift, eval_time: 55m}
      - alertname: SigmaserveReviewDrift
        eval_time: 150m
        exp_alerts:
          - exp_labels: {modalities: text}
            exp_annotations: {summary: "The review rate of text is over 0.15 from that of the calibration rows."}
