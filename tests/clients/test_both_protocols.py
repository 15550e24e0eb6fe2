"""Kafka clients and raftline's own share records and groups."""

import base64
import json
import time
from typing import Any

import pytest
from confluent_kafka.admin import AdminClient

from clients import committed, described, numbered, read_all, send
from conftest import Create
from processes import CLIENTS
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Spawn
from raftline_testing.waiting import until

NOW = int(time.time() * 1000)
RECORDS: list[dict[str, Any]] = [
    {"key": None, "value": b"", "headers": [], "timestamp": NOW},
    {"key": b"", "value": None, "headers": [], "timestamp": NOW - 86_400_000},
    {
        "key": "订单".encode(),
        "value": bytes(range(256)),
        "headers": [("trace", b"1"), ("trace", b"\xff"), ("空", None), ("", b"")],
        "timestamp": NOW + 1,
    },
]


def as_json(record: dict[str, Any]) -> dict[str, Any]:
    def data(raw: bytes | None) -> str | dict[str, str] | None:
        if raw is None:
            return None
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(raw).decode()}

    headers = [{"key": key, "value": data(value)} for key, value in record["headers"]]
    return record | {"key": data(record["key"]), "value": data(record["value"]), "headers": headers}


def test_records_from_a_kafka_producer_reach_a_rust_consumer_intact(cluster: Cluster, create: Create) -> None:
    topic = create()
    send(cluster.bootstrap, topic, RECORDS, compression_type="zstd")
    printed = cluster.run("consume", topic, "--from-beginning", "--until-end", "--json").splitlines()
    found = [{field: json.loads(line)[field] for field in RECORDS[0]} for line in printed]
    assert found == [as_json(record) for record in RECORDS]


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_records_from_a_rust_producer_reach_a_kafka_consumer_intact(
    cluster: Cluster, create: Create, codec: str
) -> None:
    topic, lines = create(), "".join(json.dumps(as_json(record)) + "\n" for record in RECORDS * 50)
    cluster.run("produce", topic, "--json", "--compression", codec, stdin=lines)
    assert [
        {"key": m.key(), "value": m.value(), "headers": m.headers() or [], "timestamp": m.timestamp()[1]}
        for m in read_all(cluster.bootstrap, topic)
    ] == RECORDS * 50


def test_a_key_goes_to_the_same_partition_from_rust_as_from_java(
    cluster: Cluster, create: Create, spawn: Spawn
) -> None:
    topic, keys = create(7), [f"key-{number}" for number in range(200)]
    cluster.run("produce", topic, "--key-separator", "=", stdin="".join(f"{key}=x\n" for key in keys))
    java = spawn(*CLIENTS["java"], "produce", cluster.bootstrap, topic, "none")
    java.write(keys)
    java.finish()
    places = [(one.key(), one.partition()) for one in read_all(cluster.bootstrap, topic, 7)]
    assert (len(places), len(set(places))) == (400, 200)


# The first member leads, so each side has to follow the other's assignment.
@pytest.mark.parametrize("first", ["rust", "kafka"])
@pytest.mark.parametrize("client", ["java", "librdkafka", "franz-go"])
def test_a_rust_consumer_and_a_kafka_consumer_share_a_group(
    cluster: Cluster, admin: AdminClient, create: Create, spawn: Spawn, client: str, first: str
) -> None:
    group = topic = create(4)
    commands: dict[str, list[Any]] = {
        "rust": cluster.command("consume", topic, "--group", group, "--from-beginning"),
        "kafka": [*CLIENTS[client], "consume", cluster.bootstrap, topic, group],
    }

    def shares() -> list[int]:
        return [len(member.assignment.topic_partitions) for member in described(admin, group).members]

    def send_to_all(values: list[bytes]) -> None:
        records = [{"value": value, "partition": index % 4} for index, value in enumerate(values)]
        send(cluster.bootstrap, topic, records)

    def read(side: str) -> list[bytes]:
        return [line.split()[-1].encode() for line in members[side].lines()]

    members = {first: spawn(*commands.pop(first))}
    until(lambda: shares() == [4])
    members |= {side: spawn(*command) for side, command in commands.items()}
    until(lambda: shares() == [2, 2])
    send_to_all(numbered(400))
    until(lambda: committed(admin, group) == dict.fromkeys(range(4), 100))
    assert (len(read("rust")), sorted(read("rust") + read("kafka"))) == (200, numbered(400))

    members["kafka"].finish()
    send_to_all(numbered(400, 400))
    until(lambda: len(read("rust")) >= 600)
    assert sorted(read("rust") + read("kafka")) == numbered(800)
