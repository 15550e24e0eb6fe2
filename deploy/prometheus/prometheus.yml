# Scrapes the cluster of compose.yaml, from a container on its network.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each cluster, with a name that starts with raftline.
  - job_name: raftline
    static_configs:
      - targets: ["controller-1:9192", "controller-2:9192", "controller-3:9192"]
      - targets: ["broker-101:9092", "broker-102:9092", "broker-103:9092"]
