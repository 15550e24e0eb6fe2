"""The image, and the clusters that the manifests start with it."""

import itertools
import json
import re
import threading
from functools import partial

import manifests
from cluster import Cluster, main_job
from commands import PATIENCE, run, succeeds, wait_until
from image import Image
from manifests import Node
from network import Network
from prometheus import Prometheus


def chart_cluster(network: Network, image: Image) -> Cluster:
    nodes = manifests.chart(manifests.OPEN)
    bootstrap = ",".join(node.variables["RAFTLINE_ADVERTISE"] for node in nodes if node.role == "broker")
    return Cluster(network, image, nodes, bootstrap)


def test_the_image_runs_the_binary_as_a_user_and_has_no_shell(image: Image) -> None:
    assert re.fullmatch(r"raftline \S+ \([0-9a-f]{12}(-modified)?\)\n", image.run("raftline", "--version"))
    assert image.config["User"] == "65532:65532"
    assert [path.name for path in image.files.glob("**/bin/*")] == ["raftline"]
    assert "BEGIN CERTIFICATE" in (image.files / "etc/ssl/certs/ca-certificates.crt").read_text()


def test_compose_serves_containers_and_the_host(network: Network, image: Image) -> None:
    cluster = Cluster(network, image, manifests.compose(), "broker-101:9092")
    for node in cluster.brokers:
        cluster.start(node)
    cluster.publish()
    for node in cluster.brokers:
        livez = network.hub.curl(f"http://{cluster.hosts[node.name].address}:9092/livez")
        wait_until(f"{node.name} is live", partial(succeeds, *livez))
        assert not cluster.is_healthy(node), "a broker with no controller passes its health check"
    for node in cluster.controllers:
        cluster.start(node)
    cluster.publish()
    cluster.wait_until_healthy(*cluster.nodes)
    prometheus = Prometheus(network, "prometheus.yml")
    main_job(cluster.client, "from-a-container")
    main_job(cluster.publish_ports(), "from-the-host")
    prometheus.wait_for("sum(up) == 6")


def test_the_chart_starts_before_its_names_resolve_and_loses_nothing_in_a_rolling_update(
    network: Network, image: Image
) -> None:
    cluster = chart_cluster(network, image)
    for node in cluster.nodes:
        cluster.start(node)
    for node in cluster.nodes:
        wait_until(f"{node.name} says what it waits for", partial(network.log, node.name))
    cluster.publish()
    cluster.wait_until_healthy(*cluster.nodes)
    main_job(cluster.client, "text")

    cluster.client("topic", "create", "orders", "--partitions", "6", "--replicas", "3")
    producer = network.start("producer", cluster.client_command("produce", "orders"))
    numbers, updated = itertools.count(), threading.Event()

    def feed() -> None:
        with producer.stdin:
            while not updated.wait(0.01):
                producer.write([str(next(numbers))])

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        # Both sets are updated at once, each from its highest ordinal down. Every pod gets a new address.
        for pair in reversed(list(zip(cluster.controllers, cluster.brokers, strict=True))):
            for node in pair:
                cluster.stop(node)
                cluster.start(node)
            cluster.publish()
            cluster.wait_until_healthy(*pair)
            own_view = cluster.client_command(
                "topic", "describe", "orders", "--json", bootstrap=pair[1].variables["RAFTLINE_ADVERTISE"]
            )
            assert all(pair[1].id in each["isr"] for each in json.loads(run(*own_view))["partitions"])
    finally:
        updated.set()
        feeder.join()
    assert producer.wait(PATIENCE) == 0
    received = cluster.client("consume", "orders", "--from-beginning", "--until-end").split()
    assert sorted(map(int, received)) == list(range(next(numbers)))


def test_the_chart_returns_from_a_power_cut_with_its_pods_at_each_others_addresses(
    network: Network, image: Image
) -> None:
    cluster = chart_cluster(network, image)
    cluster.start_all()
    cluster.client("topic", "create", "orders", "--partitions", "6", "--replicas", "3")
    cluster.client("produce", "orders", stdin="kept\n")

    before = {name: host.address for name, host in cluster.hosts.items()}
    for node in cluster.nodes:
        cluster.cut_power(node)
    for nodes in (cluster.controllers, cluster.brokers):
        for node, neighbour in zip(nodes, nodes[1:] + nodes[:1], strict=True):
            cluster.start(node, before[neighbour.name])

    # Until DNS catches up, each name leads to another node, which accepts the connection. A controller
    # that has become a follower is only called, and keeps no connection of its own.
    def is_connected(node: Node) -> str:
        either_way = ["dport", "9192", "or", "sport", "9192"]
        return run(*cluster.hosts[node.name].command("ss", "-Htn", "state", "established", *either_way))

    for node in cluster.nodes:
        wait_until(f"{node.name} is connected to some controller", partial(is_connected, node))
    cluster.publish()
    cluster.wait_until_healthy(*cluster.nodes)
    wait_until(
        "the cluster is healthy", lambda: succeeds(*cluster.client_command("cluster", "status", "--check"))
    )
    assert cluster.client("consume", "orders", "--from-beginning", "--until-end") == "kept\n"
    main_job(cluster.client, "text")
