"""A real Prometheus scrapes the secured Compose cluster, and answers the alerts' and dashboard's queries."""

import json
import re
import shutil

from cluster import main_job
from commands import DEPLOY, PATIENCE
from image import Image
from network import Network
from prometheus import Prometheus
from raftline_testing.cli import ROOT
from secured import SecuredCompose


def test_alerts_see_an_outage_and_every_query_finds_its_metrics(network: Network, image: Image) -> None:
    cluster = SecuredCompose(network, image)
    cluster.start_all()
    cluster.client(
        "user", "create", "prometheus", stdin=(cluster.secrets / "prometheus-password").read_text()
    )
    cluster.client("acl", "allow", "prometheus", "describe", "--cluster", "--topic", "*", "--group", "*")
    for name in ("ca.pem", "prometheus-password"):
        shutil.copy(cluster.secrets / name, network.work)
    prometheus = Prometheus(network, "prometheus.secure.yml")
    prometheus.wait_for("sum(up) == 6")
    main_job(cluster.client, "text")
    cluster.client("consume", "text", "--group", "readers", "--from-beginning", "--max", "10")
    cluster.client("group", "reset", "workers", "--queue", "--topic", "text", "--to", "start")
    cluster.client("topic", "create", "strict", "--replicas", "3", "--set", "min.insync.replicas=3")

    lost = cluster.brokers[-1]
    cluster.cut_power(lost)
    alerts = "Raftline(NodeDown|BrokerFenced|PartitionsUnderReplicated|PartitionsRefuseWrites|WritesFailing)"
    prometheus.wait_for("raftline_cluster_under_min_isr_partitions > 0")
    producer = network.start("producer", cluster.client_command("produce", "strict"))
    with producer.stdin:
        producer.write(["waits for the third replica"])
    prometheus.wait_for(f'count(count by (alertname) (ALERTS{{alertname=~"{alerts}"}})) == 5')
    cluster.start(lost)
    cluster.publish()
    assert producer.wait(PATIENCE) == 0
    prometheus.wait_for('absent(ALERTS{severity="critical",alertname!="RaftlineDiskAlmostFull"})')

    dashboard = (DEPLOY / "grafana/dashboard.json").read_text()
    for metric in set(
        re.findall(r"\braftline_\w+", dashboard + (DEPLOY / "prometheus/alerts.yml").read_text())
    ):
        if metric.startswith(("raftline_mirror_", "raftline_backup_", "raftline_oidc_")):
            # This cluster has no mirror, object store or identity provider. A test in tests/cluster compares
            # the manual with what nodes serve.
            assert f"| `{metric}` |" in (ROOT / "docs/monitoring.md").read_text()
        else:
            prometheus.wait_for(metric)
    queries = [
        target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel.get("targets", [])
    ]
    assert queries
    for query in queries:
        prometheus.wait_for(query.replace("$job", "raftline").replace("$__rate_interval", "5m"))
