"""The cluster's settings, as Kafka's clients and tools see and change them."""

from collections.abc import Iterator

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, NewTopic

from conftest import Create
from processes import JAVA
from raftline_testing.cluster import BROKERS, Cluster
from raftline_testing.processes import run

MONTH_MS = str(30 * 86_400_000)


@pytest.fixture(autouse=True)
def built_in_settings(cluster: Cluster) -> Iterator[None]:
    yield
    cluster.run("cluster", "config", "reset", "num.partitions", "log.retention.ms", "log.cleanup.policy")


def configs(bootstrap: str, arguments: str, status: int = 0) -> str:
    command = [
        *JAVA,
        "org.apache.kafka.tools.ConfigCommand",
        "--bootstrap-server",
        bootstrap,
        *arguments.split(),
    ]
    done = run(*command, status=status)
    return done.stdout + done.stderr


def test_defaults_hold_for_a_topic_that_kcat_causes_and_for_an_older_one(
    cluster: Cluster, bootstrap: str, admin: AdminClient, create: Create
) -> None:
    older = create()
    caused = f"{older}-caused"
    cluster.run("cluster", "config", "set", "num.partitions=4", "log.retention.ms=30d")
    run("kcat", "-b", bootstrap, "-P", "-t", caused, __file__)
    assert (len(cluster.partitions(caused)), len(cluster.partitions(older))) == (4, 1)
    for topic in (older, caused):
        resource = ConfigResource("topic", topic)
        retention = admin.describe_configs([resource])[resource].result(30)["retention.ms"]
        assert (retention.value, retention.source) == (
            MONTH_MS,
            ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG.value,
        )


def test_kafka_configs_sets_shows_and_deletes_the_default_for_all_brokers(
    cluster: Cluster, bootstrap: str, create: Create
) -> None:
    default = "--entity-type brokers --entity-default"
    configs(bootstrap, f"{default} --alter --add-config num.partitions=3,log.retention.ms={MONTH_MS}")
    shown = configs(bootstrap, f"{default} --describe")
    assert "num.partitions=3 " in shown
    assert "log.segment.bytes" not in shown
    of_topic = configs(
        bootstrap, f"--entity-type topics --entity-name {create(retention_ms=5000)} --describe"
    )
    assert (
        "synonyms={DYNAMIC_TOPIC_CONFIG:retention.ms=5000, "
        f"DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms={MONTH_MS}, "
        "DEFAULT_CONFIG:log.retention.ms=604800000}"
    ) in of_topic

    assert "num.partition" in configs(bootstrap, f"{default} --alter --add-config num.partition=3", status=1)
    one = f"--entity-type brokers --entity-name {BROKERS[0]}"
    assert "--entity-default" in configs(bootstrap, f"{one} --alter --add-config num.partitions=2", status=1)
    configs(bootstrap, f"{default} --alter --delete-config log.retention.ms")
    sources = cluster.ask(BROKERS[0], "cluster", "config", "list")["sources"]
    assert (sources["num.partitions"], sources["log.retention.ms"]) == ("cluster", "built-in")


def test_a_created_topic_reports_the_defaults_that_it_took(
    cluster: Cluster, admin: AdminClient, name: str
) -> None:
    cluster.run("cluster", "config", "set", "num.partitions=2")
    admin.create_topics([NewTopic(name, -1, -1)])[name].result(30)
    assert [len(partition["replicas"]) for partition in cluster.partitions(name)] == [3, 3]


def test_kafka_configs_changes_a_brokers_log_level(cluster: Cluster, bootstrap: str) -> None:
    logger = f"--entity-type broker-loggers --entity-name {BROKERS[0]}"
    configs(bootstrap, f"{logger} --alter --add-config root=ERROR")
    assert "root=ERROR" in configs(bootstrap, f"{logger} --describe")
    assert (
        cluster.ask(BROKERS[1], "cluster", "log-level", "--broker", str(BROKERS[0]))["log"]
        == "raftline=error"
    )
    cluster.run("cluster", "log-level", "--broker", str(BROKERS[0]), "--reset")


def test_a_transaction_may_take_an_hour(bootstrap: str, create: Create) -> None:
    topic = create()
    producer = Producer(
        {"bootstrap.servers": bootstrap, "transactional.id": topic, "transaction.timeout.ms": 3_600_000}
    )
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, b"v")
    producer.commit_transaction(30)
    assert len(producer) == 0


def test_kafka_configs_changes_and_shows_a_groups_settings(bootstrap: str, name: str) -> None:
    group, reset = f"--entity-type groups --entity-name {name}", "share.auto.offset.reset=by_duration:PT1H"
    configs(bootstrap, f"{group} --alter --add-config {reset},share.retry.backoff.ms=500")
    configs(bootstrap, f"{group} --alter --delete-config share.retry.backoff.ms")
    shown = configs(bootstrap, f"{group} --describe")
    assert reset in shown
    assert "backoff" not in shown
