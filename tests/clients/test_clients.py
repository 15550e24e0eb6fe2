"""Each client library does its main job, across a killed broker too."""

import itertools
import time
from collections.abc import Iterator

import pytest
from confluent_kafka.admin import AdminClient

from clients import committed, described, read_all
from conftest import Create, Dial
from processes import CLIENTS
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Process, Spawn, run
from raftline_testing.waiting import DEADLINE, until

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
PARTITIONS = 6


def lines() -> Iterator[str]:
    """Long enough to shrink, because some clients compress only what does."""
    return (f"{number:07}-{'x' * 100}" for number in itertools.count())


def codecs_stored(dial: Dial, topic: str) -> set[int]:
    batches, found = dial(topic).fetch(topic, 0).records, set()
    while batches:
        found.add(batches[22] & 7)
        batches = batches[12 + int.from_bytes(batches[8:12], "big") :]
    return found


# kafkajs comes with no codec but gzip.
@pytest.mark.parametrize(
    ("client", "codec"),
    [(client, codec) for client in CLIENTS for codec in CODECS if client != "kafkajs" or codec == "gzip"],
)
def test_what_a_client_compresses_is_stored_so_and_read_over_grpc(
    cluster: Cluster, create: Create, dial: Dial, client: str, codec: str
) -> None:
    topic, text = create(), "".join(f"{line}\n" for line in itertools.islice(lines(), 2000))
    run(*CLIENTS[client], "produce", cluster.bootstrap, topic, codec, stdin=text)
    assert cluster.run("consume", topic, "--from-beginning", "--until-end") == text
    assert CODECS[codec] in codecs_stored(dial, topic)


@pytest.mark.parametrize(
    ("client", "codec", "idempotent"),
    [
        ("java", "snappy", True),
        ("librdkafka", "lz4", True),
        ("franz-go", "zstd", True),
        ("sarama", "snappy", False),
        ("kafkajs", "gzip", True),
    ],
)
def test_nothing_is_lost_when_a_leader_that_also_coordinates_is_killed(
    cluster: Cluster,
    admin: AdminClient,
    create: Create,
    spawn: Spawn,
    client: str,
    codec: str,
    idempotent: bool,
) -> None:
    group = f"group-{client}"
    victim = described(admin, group).coordinator.id
    topic = create(PARTITIONS)
    assert victim in {partition["leader"] for partition in cluster.partitions(topic)}
    producer = spawn(*CLIENTS[client], "produce", cluster.bootstrap, topic, codec)
    members = [spawn(*CLIENTS[client], "consume", cluster.bootstrap, topic, group) for _ in range(2)]
    source = lines()
    sent: list[str] = []

    def seen(members: list[Process]) -> set[tuple[int, int, str]]:
        rows = (line.split() for member in members for line in member.lines())
        return {(int(partition), int(offset), value) for partition, offset, value in rows}

    def produce_until_all_partitions_and_members_move() -> None:
        first, deadline = len(sent), time.monotonic() + DEADLINE
        while True:
            for _ in range(10):
                sent.extend(itertools.islice(source, 20))
                producer.write(sent[-20:])
                time.sleep(0.01)
            shares = [{row[0] for row in seen([member]) if row[2] >= sent[first]} for member in members]
            if all(shares) and len(set.union(*shares)) == PARTITIONS:
                return
            assert time.monotonic() < deadline, f"the members read new records only from {shares}"

    produce_until_all_partitions_and_members_move()
    # A burst, so that the broker dies with batches in flight.
    sent.extend(itertools.islice(source, 3000))
    producer.write(sent[-3000:])
    cluster.kill(victim)
    # The shared client remembers the dead coordinator for 15 s, and may abort when a call to it fails.
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap})
    produce_until_all_partitions_and_members_move()
    producer.finish()

    stored = read_all(cluster.bootstrap, topic, PARTITIONS)
    log = sorted((one.partition() or 0, one.offset() or 0, (one.value() or b"").decode()) for one in stored)
    assert {value for _, _, value in log} == set(sent)
    if idempotent:
        assert len(log) == len(sent), "some records are stored twice"
        assert log == sorted(log, key=lambda row: (row[0], row[2])), "a partition is out of order"
    until(lambda: len(seen(members)) >= len(log))
    assert seen(members) == set(log)
    ends = {partition: offset + 1 for partition, offset, _ in log}
    until(lambda: committed(admin, group) == ends)
    for member in members:
        member.finish()
    until(lambda: not described(admin, group).members)
