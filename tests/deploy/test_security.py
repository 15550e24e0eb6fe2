"""The clusters that the secured manifests start."""

import json
import stat
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import manifests
from cluster import Cluster, main_job
from commands import refusal, run, succeeds, wait_until
from image import Image
from manifests import Node
from network import Network
from secured import ChartWithOwnSecrets, DefaultChart, SecuredCompose, secure_machines


def address_of(node: Node) -> str:
    return f"{node.name}:{9092 if node.role == 'broker' else 9192}"


def check_that_strangers_are_refused(cluster: Cluster) -> None:
    strangers = {
        "this port speaks TLS": {},
        "needs a user name and password": {"RAFTLINE_TLS_CA": cluster.login["RAFTLINE_TLS_CA"]},
        "the password is wrong": cluster.login | {"RAFTLINE_PASSWORD": "a guess"},
    }
    for reason, login in strangers.items():
        with patch.object(cluster, "login", login):
            for node in cluster.nodes:
                command = cluster.client_command("cluster", "status", bootstrap=address_of(node))
                assert reason in refusal(*command)


def wait_until_shown(cluster: Cluster, certificate: Path) -> None:
    """Until every node shows the key of this certificate to a new connection."""
    key = cluster.network.work / "public.pem"
    key.write_text(run("openssl", "x509", "-in", certificate, "-pubkey", "-noout"))
    trust = ["--cacert", cluster.client_files / "ca.pem", "--pinnedpubkey", key]
    for node in cluster.nodes:
        resolve = f"{address_of(node)}:{cluster.hosts[node.name].address}"
        livez = cluster.network.hub.curl(*trust, "--resolve", resolve, f"https://{address_of(node)}/livez")
        wait_until(f"{node.name} shows the new certificate", partial(succeeds, *livez))


def test_secured_compose_serves_only_those_who_log_in_and_takes_a_renewal(
    network: Network, image: Image
) -> None:
    cluster = SecuredCompose(network, image)
    assert stat.S_IMODE(cluster.secrets.stat().st_mode) == 0o700
    for node in cluster.nodes:
        mounted = {file.name for path in node.mounts.values() for file in [path, *path.glob("*")]}
        assert "ca.key" not in mounted and ("admin-password" in mounted) == (node.role == "controller")
    cluster.start_all()
    check_that_strangers_are_refused(cluster)
    main_job(cluster.client, "from-a-container")

    before = {name: (cluster.secrets / name).read_text() for name in ("node.pem", "admin-password")}
    cluster.make_secrets()
    assert [name for name in before if (cluster.secrets / name).read_text() != before[name]] == ["node.pem"]
    wait_until_shown(cluster, cluster.secrets / "node.pem")
    main_job(cluster.publish_ports(), "from-the-host")


def test_the_chart_is_secured_by_default(network: Network, image: Image) -> None:
    cluster = DefaultChart(network, image)
    cluster.start_all()
    check_that_strangers_are_refused(cluster)
    main_job(cluster.client, "text")


def test_the_chart_serves_outside_clients_and_gives_each_broker_its_zone(
    network: Network, image: Image
) -> None:
    cluster = DefaultChart(network, image, manifests.EXTERNAL)
    cluster.start_all()
    status = json.loads(cluster.client("cluster", "status", "--json"))
    assert [broker["rack"] for broker in status["brokers"]] == ["zone-0", "zone-1", "zone-2"]

    # The outside client gets a DNS of its own, in which each name leads to a pod as its load balancer would.
    names = {f"broker-{node.id}": cluster.hosts[node.name].address for node in cluster.brokers}
    names["bootstrap"] = names["broker-1"]
    hosts = network.work / "outside-hosts"
    hosts.write_text("".join(f"{address} {name}.events.example.com\n" for name, address in names.items()))
    (no_dns := network.work / "no-dns").touch()
    cluster.trust("external")
    mounts = {"/etc/resolv.conf": no_dns, "/etc/hosts": hosts, "/etc/raftline": cluster.client_files}
    variables = cluster.login | {"RAFTLINE_BOOTSTRAP": "bootstrap.events.example.com:9094"}

    def client(*arguments: str, **options: Any) -> str:
        return run(
            *cluster.contained(cluster.client_host, ["raftline", *arguments], variables, mounts), **options
        )

    main_job(client, "from-outside")


def test_the_secured_chart_serves_only_those_who_log_in_and_takes_a_renewal(
    network: Network, image: Image
) -> None:
    cluster = ChartWithOwnSecrets(network, image)
    cluster.start_all()
    check_that_strangers_are_refused(cluster)
    cluster.issue_certificate(days=91)
    wait_until_shown(cluster, cluster.certs / "node.pem")
    main_job(cluster.client, "text")

    # The notes say that a command in a pod needs no login.
    for node in (cluster.controllers[0], cluster.brokers[0]):
        run(*cluster.inside(node, "raftline", "cluster", "status"))
    run(*cluster.inside(cluster.brokers[0], "raftline", "user", "create", "shop"), stdin="a password\n")
    assert "shop" in cluster.client("user", "list")


def test_an_open_release_is_secured_one_pod_at_a_time(network: Network, image: Image) -> None:
    cluster = DefaultChart(network, image, manifests.PLAINTEXT)
    login, cluster.login = cluster.login, {}
    controllers = ",".join(map(address_of, cluster.controllers))

    def roll(*settings: str) -> None:
        """Before each pod it asks what the roller asks."""
        for node in manifests.chart(*settings):
            status = cluster.client_command("cluster", "status", bootstrap=controllers)
            wait_until("the cluster is healthy", partial(succeeds, *status))
            address = cluster.hosts[node.name].address
            cluster.stop(node)
            cluster.start(node, address)
            cluster.wait_until_healthy(*cluster.nodes)

    with patch.object(cluster, "nodes", manifests.chart(manifests.OPEN)):
        cluster.start_all()
    main_job(cluster.client, "open")
    roll(manifests.PLAINTEXT)
    cluster.login = login
    roll()
    check_that_strangers_are_refused(cluster)
    main_job(cluster.client, "secured")


def test_the_systemd_files_make_a_cluster_that_can_be_secured_later(network: Network, image: Image) -> None:
    cluster = Cluster(network, image, manifests.systemd(), "broker-102.example.com:9092")
    cluster.start_all()
    main_job(cluster.client, "before")
    text = cluster.client("consume", "before", "--from-beginning", "--max", "100")

    for node in cluster.brokers + cluster.controllers:
        cluster.stop(node)
    secure_machines(cluster)
    cluster.start_all()
    check_that_strangers_are_refused(cluster)
    assert cluster.client("consume", "before", "--from-beginning", "--max", "100") == text
    main_job(cluster.client, "after")
