"""Topics with the settings that they had in Kafka."""

import json

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from clients import read_all, refusal, send, values
from conftest import Create, Dial
from raftline_testing.cluster import Cluster
from raftline_testing.waiting import until


def shown(admin: AdminClient, topic: str) -> dict[str, str]:
    [described] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in described.result(30).items()}


def test_settings_read_back_as_kafka_spells_them(admin: AdminClient, create: Create) -> None:
    topic = create(
        cleanup_policy="delete, compact",
        max_message_bytes=52428800,
        message_format_version="2.8-IV1",
        min_cleanable_dirty_ratio=1,
    )
    assert shown(admin, topic).items() >= {
        ("cleanup.policy", "delete,compact"),
        ("max.message.bytes", "52428800"),
        ("message.format.version", "2.8-IV1"),
        ("min.cleanable.dirty.ratio", "1.0"),
    }


@pytest.mark.parametrize("setting", ["message.downconversion.enable", "no.such.setting"])
def test_deleting_a_setting_that_is_not_there_is_harmless(
    admin: AdminClient, create: Create, setting: str
) -> None:
    topic = create()
    edits = [
        ConfigEntry(setting, "", incremental_operation=AlterConfigOpType["DELETE"]),
        ConfigEntry("retention.ms", "98765432", incremental_operation=AlterConfigOpType["SET"]),
    ]
    resource = ConfigResource("topic", topic, incremental_configs=edits)
    admin.incremental_alter_configs([resource])[resource].result(30)
    until(lambda: shown(admin, topic)["retention.ms"] == "98765432")


def test_a_minimum_above_the_replicas_asks_for_all_of_them(bootstrap: str, create: Create) -> None:
    topic = create(min_insync_replicas=4)
    send(bootstrap, topic, [b"x"], acks="all")
    assert values(read_all(bootstrap, topic)) == [b"x"]


@pytest.mark.parametrize(("codec", "number"), [("gzip", 1), ("snappy", 2), ("lz4", 3), ("zstd", 4)])
def test_batches_are_stored_in_the_topics_codec(
    bootstrap: str, create: Create, dial: Dial, codec: str, number: int
) -> None:
    topic = create(compression_type=codec)
    sent = [json.dumps({"order": order, "state": "paid " * 40}).encode() for order in range(1000)]
    send(bootstrap, topic, sent, linger_ms=200)
    stored = dial(topic).fetch(topic, 0).records
    assert stored[22] & 7 == number and len(stored) < sum(map(len, sent)) / 4
    assert values(read_all(bootstrap, topic)) == sent


def test_a_refused_topic_is_logged_and_not_created_by_its_producer(
    cluster: Cluster, bootstrap: str, admin: AdminClient, create: Create, name: str
) -> None:
    wanted = NewTopic(name, 1, 3, config={"retention.ms": "-1", "no.such.setting": "1"})
    assert refusal(admin.create_topics([wanted])[name]) == "INVALID_CONFIG"
    assert f'topic "{name}" was refused' in cluster.running[cluster.controllers[0]].log.read_text()
    with pytest.raises(KafkaException):
        send(bootstrap, name, [b"x"], message_timeout_ms=3000)
    assert name not in admin.list_topics(timeout=30).topics
    send(bootstrap, create(), [b"x"])
