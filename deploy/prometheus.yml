global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: roq # the alerts expect this name, and one cluster
    # For a cluster without security, drop the next three settings. Otherwise, beside this file:
    #   roqctl user add prometheus --observe '*'
    #   jq -r .ca prometheus.creds >roq-ca.pem
    #   (umask 077; jq -r .secret prometheus.creds >roq.secret)
    scheme: https
    tls_config: {ca_file: roq-ca.pem}
    basic_auth: {username: prometheus, password_file: roq.secret}
    static_configs:
      - targets: ["127.0.0.1:5080"] # list every roqd, as its certificate names it
