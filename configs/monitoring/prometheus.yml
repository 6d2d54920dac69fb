# A Prometheus that watches a cluster with TLS. List every metadata server.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: pontoon
    scheme: https
    tls_config: {ca_file: pontoon-ca.pem} # A copy of the cluster's ca.pem, beside this file.
    static_configs:
      - targets: ["10.0.0.1:2050", "10.0.0.2:2050", "10.0.0.3:2050"]
