global:
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: rollcast
    authorization:
      credentials_file: /secrets/read/key
    static_configs:
      - targets: ["rollcast:8000"]
