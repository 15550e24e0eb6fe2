"""A real Prometheus scrapes the Compose cluster, and answers the queries of the alerts and the dashboard."""

import json
import re
import shlex
import subprocess
from typing import Any

import yaml

import manifests
from cluster import Cluster, main_job
from commands import DEPLOY, PATIENCE, wait_until
from image import Image
from network import Network


class Prometheus:
    def __init__(self, network: Network) -> None:
        self.host = network.add_host()
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        (network.work / "prometheus.yml").write_text(yaml.safe_dump(config))
        script = f"mount --bind {shlex.quote(str(network.resolv_conf))} /etc/resolv.conf && exec prometheus"
        script += " --config.file=prometheus.yml --storage.tsdb.path=metrics"
        network.start("prometheus", self.host.command("sh", "-c", script), cwd=network.work)

    def query(self, expression: str) -> list[dict[str, Any]]:
        command = self.host.curl(
            "--data-urlencode", f"query={expression}", "http://127.0.0.1:9090/api/v1/query"
        )
        answer = subprocess.run(command, capture_output=True).stdout
        return json.loads(answer)["data"]["result"] if answer else []

    def wait_for(self, expression: str) -> None:
        wait_until(f"Prometheus has a result for {expression}", lambda: self.query(expression))


def test_alerts_see_an_outage_and_every_query_finds_its_metrics(network: Network, image: Image) -> None:
    cluster = Cluster(network, image, manifests.compose(), "broker-101:9092")
    cluster.start_all()
    prometheus = Prometheus(network)
    prometheus.wait_for("sum(up) == 6")
    main_job(cluster.client, "text")
    cluster.client("consume", "text", "--group", "readers", "--from-beginning", "--max", "10")
    cluster.client("topic", "create", "strict", "--replicas", "3", "--set", "min.insync.replicas=3")

    lost = cluster.brokers[-1]
    cluster.cut_power(lost)
    alerts = "Raftline(NodeDown|BrokerFenced|PartitionsUnderReplicated|PartitionsRefuseWrites|WritesFailing)"
    prometheus.wait_for("raftline_cluster_under_min_isr_partitions > 0")
    producer = network.start("producer", cluster.client_command("produce", "strict"), stdin=subprocess.PIPE)
    assert producer.stdin
    with producer.stdin as lines:
        lines.write(b"waits for the third replica\n")
    prometheus.wait_for(f'count(count by (alertname) (ALERTS{{alertname=~"{alerts}"}})) == 5')
    cluster.start(lost)
    cluster.publish()
    assert producer.wait(PATIENCE) == 0
    prometheus.wait_for('absent(ALERTS{severity="critical",alertname!="RaftlineDiskAlmostFull"})')

    dashboard = (DEPLOY / "grafana/dashboard.json").read_text()
    for metric in set(
        re.findall(r"raftline_\w+", dashboard + (DEPLOY / "prometheus/alerts.yml").read_text())
    ):
        prometheus.wait_for(metric)
    queries = [
        target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel.get("targets", [])
    ]
    assert queries
    for query in queries:
        prometheus.wait_for(query.replace("$job", "raftline").replace("$__rate_interval", "5m"))
