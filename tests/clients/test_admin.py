"""Topic and cluster administration through librdkafka's admin client."""

from concurrent.futures import Future
from typing import Any

import pytest
from confluent_kafka import TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from clients import numbered, read_all, refusal, send, values
from conftest import Create
from raftline_testing.waiting import until


def only(futures: dict[Any, Future[Any]]) -> Future[Any]:
    (future,) = futures.values()
    return future


def test_replicas_and_leaders_spread_over_the_brokers(admin: AdminClient, create: Create) -> None:
    topic = create(12)
    partitions = admin.list_topics(topic, timeout=10).topics[topic].partitions.values()
    assert all(len(set(p.replicas)) == 3 and sorted(p.isrs) == sorted(p.replicas) for p in partitions)
    assert len({p.leader for p in partitions}) >= 3


@pytest.mark.parametrize(
    ("topic", "error"),
    [
        (NewTopic("has space", 1, 1), "TOPIC_EXCEPTION"),
        (NewTopic("..", 1, 1), "TOPIC_EXCEPTION"),
        (NewTopic("x" * 250, 1, 1), "TOPIC_EXCEPTION"),
        (NewTopic("too-many-replicas", 1, 99), "INVALID_REPLICATION_FACTOR"),
        (NewTopic("bad-value", 1, 1, config={"retention.ms": "soon"}), "INVALID_CONFIG"),
        (NewTopic("bad-key", 1, 1, config={"no.such.setting": "1"}), "INVALID_CONFIG"),
    ],
    ids=lambda case: getattr(case, "topic", "")[:20],
)
def test_a_bad_topic_is_refused(admin: AdminClient, topic: NewTopic, error: str) -> None:
    assert refusal(only(admin.create_topics([topic]))) == error


def test_creating_twice_is_refused_and_validating_creates_nothing(admin: AdminClient, create: Create) -> None:
    topic = create()
    assert refusal(only(admin.create_topics([NewTopic(topic, 1, 1)]))) == "TOPIC_ALREADY_EXISTS"
    only(admin.create_topics([NewTopic(topic + "-dry", 1, 1)], validate_only=True)).result(30)
    assert topic + "-dry" not in admin.list_topics(timeout=10).topics


def test_partitions_grow_but_never_shrink(admin: AdminClient, create: Create) -> None:
    topic = create(2)
    only(admin.create_partitions([NewPartitions(topic, 5)])).result(30)
    until(lambda: len(admin.list_topics(topic, timeout=10).topics[topic].partitions) == 5)
    assert refusal(only(admin.create_partitions([NewPartitions(topic, 3)]))) == "INVALID_PARTITIONS"


def test_a_recreated_topic_is_empty_and_has_a_new_id(
    bootstrap: str, admin: AdminClient, create: Create
) -> None:
    def topic_id() -> str:
        return str(only(admin.describe_topics(TopicCollection([topic]))).result(30).topic_id)

    topic = create()
    send(bootstrap, topic, numbered(10))
    old_id = topic_id()
    only(admin.delete_topics([topic])).result(30)
    create()
    assert send(bootstrap, topic, [b"new"])[0].offset() == 0
    assert topic_id() != old_id
    assert values(read_all(bootstrap, topic)) == [b"new"]


def test_configs_show_defaults_and_change_one_at_a_time(admin: AdminClient, create: Create) -> None:
    topic = create(retention_ms=3_600_000)

    def configs() -> dict[str, ConfigEntry]:
        return only(admin.describe_configs([ConfigResource("topic", topic)])).result(30)

    assert (configs()["retention.ms"].value, configs()["retention.ms"].is_default) == ("3600000", False)
    assert (configs()["cleanup.policy"].value, configs()["cleanup.policy"].is_default) == ("delete", True)
    change = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.APPEND)
    only(
        admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[change])])
    ).result(30)
    until(lambda: set(str(configs()["cleanup.policy"].value).split(",")) == {"delete", "compact"})
    assert configs()["retention.ms"].value == "3600000"


def test_deleting_records_moves_the_start_into_a_batch(
    bootstrap: str, admin: AdminClient, create: Create
) -> None:
    topic = create()
    send(bootstrap, topic, numbered(100), linger_ms=100)
    assert only(admin.delete_records([TopicPartition(topic, 0, 40)])).result(30).low_watermark == 40
    assert only(admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.earliest()})).result(30).offset == 40
    assert values(read_all(bootstrap, topic)) == numbered(60, 40)


def test_the_controller_named_to_clients_is_a_broker_they_can_reach(admin: AdminClient) -> None:
    cluster = admin.describe_cluster(request_timeout=10).result(30)
    assert cluster.cluster_id and cluster.controller.id in {node.id for node in cluster.nodes}
