# Merge into Prometheus's configuration, with your hosts, and put the three files that it names beside it.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: rangebase
    scrape_interval: 15s
    scheme: https
    tls_config:
      ca_file: ca.pem
    authorization:
      credentials_file: reader.token
    static_configs:
      - targets: [db1.example.com:7470, db2.example.com:7470, db3.example.com:7470]
        labels: { role: master }
      - targets: [db1.example.com:7471, db2.example.com:7471, db3.example.com:7471]
        labels: { role: regionserver }
