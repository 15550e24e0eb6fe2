"""Transactions of librdkafka, which adds each partition itself, and keeps its epoch from one to the next."""

import json
from typing import Any

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from clients import committed, consumer, read_all, send, settings, take, values
from conftest import Create
from processes import JAVA
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Spawn, run
from raftline_testing.waiting import until


def started(bootstrap: str, name: str, **config: Any) -> Producer:
    producer = Producer(settings(bootstrap, config | {"transactional_id": name}))
    producer.init_transactions(30)
    return producer


def begin(producer: Producer, topic: str, value: bytes, partitions: int = 1) -> None:
    producer.begin_transaction()
    for index in range(partitions):
        producer.produce(topic, value, partition=index)
    assert producer.flush(30) == 0


def visible(bootstrap: str, topic: str, partitions: int = 1) -> list[bytes | None]:
    return values(read_all(bootstrap, topic, partitions, isolation_level="read_committed"))


def test_both_protocols_leave_out_what_was_aborted(cluster: Cluster, bootstrap: str, create: Create) -> None:
    topic = create()
    producer = started(bootstrap, topic)
    for value in (b"kept", b"dropped", b"kept too"):
        begin(producer, topic, value)
        (producer.commit_transaction if b"kept" in value else producer.abort_transaction)(30)
    assert visible(bootstrap, topic) == [b"kept", b"kept too"]
    assert len(read_all(bootstrap, topic, isolation_level="read_uncommitted")) == 3
    consume = ["consume", topic, "--from-beginning", "--until-end"]
    assert cluster.run(*consume) == "kept\nkept too\n"
    assert cluster.run(*consume, "--read-uncommitted") == "kept\ndropped\nkept too\n"


def test_a_transaction_outlives_its_coordinator(
    cluster: Cluster, bootstrap: str, create: Create, spawn: Spawn
) -> None:
    topic = create(3)
    producer = started(bootstrap, topic)
    begin(producer, topic, b"once", 3)
    cluster.kill(json.loads(cluster.run("transaction", "describe", topic, "--json"))["coordinator"])
    assert visible(bootstrap, topic, 3) == []
    producer.commit_transaction(60)
    until(lambda: visible(bootstrap, topic, 3) == [b"once"] * 3)


def test_a_replaced_producer_cannot_commit(bootstrap: str, create: Create) -> None:
    topic = create()
    old = started(bootstrap, topic)
    begin(old, topic, b"old")
    new = started(bootstrap, topic)
    with pytest.raises(KafkaException) as refusal:
        old.commit_transaction(30)
    assert refusal.value.args[0].code() == KafkaError._FENCED
    begin(new, topic, b"new")
    new.commit_transaction(30)
    assert visible(bootstrap, topic) == [b"new"]


def test_a_timeout_frees_the_readers_and_has_a_limit(bootstrap: str, create: Create) -> None:
    topic = create()
    producer = started(bootstrap, topic, transaction_timeout_ms=3000)
    begin(producer, topic, b"abandoned")
    send(bootstrap, topic, [b"behind it"], enable_idempotence=True)
    until(lambda: visible(bootstrap, topic))
    assert visible(bootstrap, topic) == [b"behind it"]
    with pytest.raises(KafkaException) as refusal:
        started(bootstrap, topic, transaction_timeout_ms=3_600_001)
    assert refusal.value.args[0].code() == KafkaError.INVALID_TRANSACTION_TIMEOUT


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_offsets_share_the_fate_of_their_transaction(
    admin: AdminClient, bootstrap: str, create: Create, protocol: str
) -> None:
    topic = create()
    send(bootstrap, topic, [b"a", b"b"], enable_idempotence=True)
    member = consumer(bootstrap, topic, group_protocol=protocol)
    member.subscribe([topic])
    take(member, 2)
    producer = started(bootstrap, topic)
    for offset, end in ((1, producer.commit_transaction), (2, producer.abort_transaction)):
        producer.begin_transaction()
        position = [TopicPartition(topic, 0, offset)]
        producer.send_offsets_to_transaction(position, member.consumer_group_metadata(), 30)
        end(30)
        assert committed(admin, topic) == {0: 1}
    member.close()


def test_the_transactions_tool_shows_an_open_one(bootstrap: str, create: Create) -> None:
    topic = create()
    producer = started(bootstrap, topic)
    begin(producer, topic, b"open")
    tool = [*JAVA, "org.apache.kafka.tools.TransactionsCommand", "--bootstrap-server", bootstrap]
    assert any(topic in row and "Ongoing" in row for row in run(*tool, "list").stdout.splitlines())
    assert f"{topic}-0" in run(*tool, "describe", "--transactional-id", topic).stdout
    producer.abort_transaction(30)
