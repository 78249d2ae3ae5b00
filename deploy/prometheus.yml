global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: roq # the alerts expect this name, and one cluster
    static_configs:
      - targets: ["127.0.0.1:5080"] # list every roqd
