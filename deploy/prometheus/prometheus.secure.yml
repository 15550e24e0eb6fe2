# Scrapes the cluster of compose.secure.yaml, from a container on its network. Mount ca.pem and
# prometheus-password from deploy/secrets beside this file, and create the user as docs/deploy.md says.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each cluster, with a name that starts with raftline.
  - job_name: raftline
    scheme: https
    # Every node's certificate has this name, whatever its address.
    tls_config: {ca_file: ca.pem, server_name: node.raftline.internal}
    basic_auth: {username: prometheus, password_file: prometheus-password}
    static_configs:
      - targets: ["controller-1:9192", "controller-2:9192", "controller-3:9192"]
      - targets: ["broker-101:9092", "broker-102:9092", "broker-103:9092"]
