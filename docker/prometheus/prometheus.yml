global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: sigmaserve
    authorization:
      credentials_file: /secrets/api-key
    static_configs:
      - targets: ["sigmaserve:8000"]
