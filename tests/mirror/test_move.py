"""A Kafka under load is copied while brokers on both sides are killed, and then its clients move over.

The tests share one mirror, and the last one promotes it.
"""

from collections.abc import Sequence
from typing import Any

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from clients import committed, send
from load import Step, Transactor, deliver, producer, repeating
from logs import CODECS, EARLIEST, Log, Side, assert_same_after_compaction, assert_same_batches, wait_for
from mirrors import Mirror, refusal
from processes import CLIENTS
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Spawn, run
from sources import Kafka, java, results

ORDERS, HELD, PACKED, STAMPED = "move-orders", "move-held", "move-packed", "move-stamped"
TRIMMED, LATE, COMPACTED = "move-trimmed", "move-late", "move-compacted"
UNCOMPACTED = [ORDERS, HELD, PACKED, STAMPED, TRIMMED, LATE]
TOPICS = [*UNCOMPACTED, COMPACTED]
HIGH_EPOCH = 20
# The trimmed topic's partitions each get three batches of ten records. Those of the first two are trimmed
# before the mirror exists, and those of the others while it runs.
STARTS = [15, 30, 25, 30]
DELETED_EARLY = b"deleted early"
READERS: dict[str, Sequence[object]] = {"java": [*java(), "Client"], "librdkafka": CLIENTS["librdkafka"]}


def records(label: object, partitions: int, each: int = 3) -> list[dict[str, Any]]:
    """The values repeat themselves, because librdkafka compresses only what shrinks."""
    return [
        {"partition": index, "value": f"{label}-{index}-{number}{'.' * 100}", "headers": {"from": "test"}}
        for index in range(partitions)
        for number in range(each)
    ]


def create_topics(kafka: Kafka) -> None:
    for topic in (ORDERS, HELD, PACKED):
        kafka.create(topic, 2)
    kafka.create(STAMPED, message_timestamp_type="LogAppendTime", retention_ms=86_400_000)
    kafka.create(TRIMMED, len(STARTS))
    kafka.create_compacted(COMPACTED, 2)

    for index in range(2):
        while kafka.side.partitions(ORDERS)[index].leader_epoch < HIGH_EPOCH:
            kafka.swap_leader(ORDERS, index)
    writer = producer(kafka.bootstrap, linger_ms=1000, batch_num_messages=10)
    writer.list_topics(TRIMMED)
    for turn in range(3):
        deliver(writer, TRIMMED, records(turn, len(STARTS), each=10))
    for index in (0, 1):
        kafka.trim(TRIMMED, index, STARTS[index])
    deliver(writer, COMPACTED, [{"key": DELETED_EARLY, "value": value} for value in (b"first", None)])


def load(kafka: Kafka) -> list[Step]:
    packers = [producer(kafka.bootstrap, compression_type=codec) for codec in CODECS]
    orders, updates = (Transactor(kafka.bootstrap, name) for name in (ORDERS, COMPACTED))
    updater = producer(kafka.bootstrap, compression_type="lz4")

    def pack(turn: int) -> None:
        writer = packers[turn % len(packers)]
        deliver(writer, PACKED, records(turn, 2))
        deliver(writer, STAMPED, records(turn, 1))

    def order(turn: int) -> None:
        orders.write(ORDERS, records(turn, 2), commit=turn % 3 > 0)

    def update(turn: int) -> None:
        """Some keys are written again and again. Each of the others is deleted soon, or stays for good."""
        hot = [{"key": f"hot {(turn + step) % 7}", "value": f"{turn}{'.' * 100}"} for step in range(3)]
        updates.write(COMPACTED, hot, commit=turn % 3 > 0)
        tombstones = [{"key": f"cold {turn - 5}", "value": None}] if turn % 2 else []
        deliver(updater, COMPACTED, [{"key": f"cold {turn}", "value": str(turn)}, *tombstones])

    return [pack, order, update]


def wait_for_new_records(source: Side, copy: Side) -> None:
    """Each partition's copy must get something that the source does not have yet."""
    ends = {topic: source.offsets(topic) for topic in (ORDERS, PACKED, STAMPED)}

    def has_grown(topic: str) -> bool:
        return all(ours > theirs for ours, theirs in zip(copy.offsets(topic), ends[topic], strict=True))

    wait_for(f"the copy to pass {ends}", lambda: all(map(has_grown, ends)))


def change_topics(kafka: Kafka) -> None:
    kafka.create(LATE, 2)
    results(kafka.admin.create_partitions([NewPartitions(HELD, 3)]))
    kafka.wait_for_partitions(HELD, 3)
    send(kafka.bootstrap, LATE, records("late", 2), enable_idempotence=True)
    send(kafka.bootstrap, HELD, records("added", 3), enable_idempotence=True)
    edits = [
        ConfigEntry("retention.ms", "", incremental_operation=AlterConfigOpType["DELETE"]),
        ConfigEntry("max.message.bytes", "2000000", incremental_operation=AlterConfigOpType["SET"]),
    ]
    results(
        kafka.admin.incremental_alter_configs([ConfigResource("topic", STAMPED, incremental_configs=edits)])
    )
    for index in (2, 3):
        kafka.trim(TRIMMED, index, STARTS[index])


@pytest.fixture(scope="module")
def mirror(kafka: Kafka, cluster: Cluster, copy: Side) -> Mirror:
    """It has been through the faults and has caught up, and the source is quiet."""
    source = kafka.side
    create_topics(kafka)
    held = {commit: Transactor(kafka.bootstrap, f"{HELD}-{commit}") for commit in (True, False)}
    for commit, transactor in held.items():
        transactor.begin(HELD, records("committed" if commit else "aborted", 2))

    def is_cleaned() -> bool:
        return all(key != DELETED_EARLY for key, *_ in source.records(COMPACTED).values())

    with repeating(*load(kafka)):
        wait_for("Kafka's cleaner to remove a key and its tombstone", is_cleaned)
        mirror = Mirror(cluster, "move").create(kafka.bootstrap)
        wait_for_new_records(source, copy)
        assert cluster.cli().ask("topic", "describe", STAMPED)["settings"]["retention.ms"] == "86400000"
        for theirs, ours in zip(kafka.brokers, cluster.brokers, strict=False):
            cluster.kill(ours)
            kafka.kill(theirs)
            wait_for_new_records(source, copy)
            kafka.start_missing()
            cluster.start_missing()
        cluster.kill(cluster.brokers[-1])
        change_topics(kafka)
        wait_for_new_records(source, copy)
        cluster.start_missing()
        wait_for_new_records(source, copy)

    mirror.wait_for([HELD], state="mirroring", lag=0)
    wait_for("the note", lambda: "holds read_committed readers" in str(mirror.topics()[HELD]["problem"]))
    visible = copy.records(HELD)
    assert {index for index, _ in visible} == {2}, "the open transactions must hold readers back"
    for commit, transactor in held.items():
        transactor.end(commit)

    def has_markers(log: Log) -> bool:
        return sum(batch.marker is not None for batch in log.batches) == len(held)

    wait_for("the markers", lambda: all(map(has_markers, source.logs(HELD)[:2])))
    mirror.catch_up(*TOPICS)
    return mirror


def test_every_batch_has_the_same_offset_and_checksum(kafka: Kafka, copy: Side, mirror: Mirror) -> None:
    wait_for("the copy's start", lambda: copy.offsets(TRIMMED, EARLIEST) == STARTS)
    for topic in UNCOMPACTED:
        assert_same_batches(kafka.side, copy, topic)

    assert {batch.codec for batch in copy.batches(PACKED)} == set(CODECS)
    assert {batch.has_append_time for batch in copy.batches(STAMPED)} == {True}
    assert {batch.marker for batch in copy.batches(ORDERS)} == {None, "commit", "abort"}
    assert min(batch.leader_epoch for batch in kafka.side.batches(ORDERS)) >= HIGH_EPOCH
    firsts = [log.batches[0].offset if log.batches else None for log in kafka.side.logs(TRIMMED)]
    assert firsts == [10, None, 20, None], "two starts must lie within a batch"


def test_a_consumer_reads_the_same_on_both_sides(kafka: Kafka, copy: Side, mirror: Mirror) -> None:
    for topic in (ORDERS, HELD, STAMPED, TRIMMED):
        assert copy.records(topic) == kafka.side.records(topic), topic
    labels = {(value or b"").split(b"-")[0] for _, value, *_ in copy.records(HELD).values()}
    assert labels == {b"committed", b"added"}


def test_a_compacted_topic_has_each_keys_last_value(kafka: Kafka, copy: Side, mirror: Mirror) -> None:
    assert_same_after_compaction(kafka.side, copy, COMPACTED)
    last = copy.last_values(COMPACTED)
    assert {b"hot 0", b"cold 1"} <= last.keys() and not {b"cold 0", DELETED_EARLY} & last.keys()


def test_verify_agrees(kafka: Kafka, mirror: Mirror) -> None:
    verified = mirror.verified()
    assert verified.keys() == set(TOPICS) and verified[COMPACTED]["records"] > 0
    for topic in (ORDERS, PACKED, STAMPED, LATE):
        assert verified[topic]["batches"] == len(kafka.side.batches(topic)), topic


def test_new_topics_partitions_and_settings_follow(cluster: Cluster, copy: Side, mirror: Mirror) -> None:
    def settings(topic: str) -> dict[str, str]:
        return cluster.cli().ask("topic", "describe", topic)["settings"]

    assert copy.offsets(LATE) == [3, 3] and copy.offsets(HELD)[2:] == [3]
    changed = {"max.message.bytes": "2000000", "retention.ms": "604800000"}
    wait_for(lambda: str(settings(STAMPED)), lambda: settings(STAMPED).items() >= changed.items())
    assert settings(STAMPED)["message.timestamp.type"] == "LogAppendTime"
    assert settings(COMPACTED).items() >= {("cleanup.policy", "compact"), ("delete.retention.ms", "1000")}


def test_writes_to_the_copy_are_refused_with_the_cause(cluster: Cluster, copy: Side, mirror: Mirror) -> None:
    cause, ends = 'read-only copy for mirror "move"', copy.offsets(LATE)
    assert cause in refusal(cluster, "produce", LATE, stdin="refused\n")
    command = [*READERS["java"], "produce", cluster.bootstrap, LATE, "none"]
    assert cause in run(*command, stdin="refused\n", status=1).stderr
    with pytest.raises(KafkaException, match="POLICY_VIOLATION"):
        send(cluster.bootstrap, LATE, [b"refused"])
    assert copy.offsets(LATE) == ends


def test_promote_refuses_while_the_source_is_in_use(kafka: Kafka, copy: Side, mirror: Mirror) -> None:
    writer = producer(kafka.bootstrap)
    with repeating(lambda turn: deliver(writer, STAMPED, records(turn, 1))):
        assert f"{STAMPED}/0 is still written at the source" in mirror.refusal("promote")

    transactor, first = Transactor(kafka.bootstrap, LATE), kafka.side.offsets(LATE)[0]
    transactor.begin(LATE, records("open", 1))
    assert f"a transaction is open at the source, in {LATE}/0 from offset {first}" in mirror.refusal(
        "promote"
    )
    transactor.end(commit=True)
    wait_for("the marker's copy", lambda: copy.logs(LATE)[0].batches[-1].marker == "commit")
    mirror.catch_up(*TOPICS)


def test_groups_and_producers_move_over(
    kafka: Kafka, cluster: Cluster, copy: Side, mirror: Mirror, spawn: Spawn
) -> None:
    read: dict[str, list[str]] = {group: [] for group in READERS}

    def read_to_the_end(side: Side) -> None:
        """All that each group has read by then, on either side, must be each committed record once."""
        wanted = [f"{at[0]} {at[1]} {(it[1] or b'').decode()}" for at, it in side.records(ORDERS).items()]
        arguments = ["consume", side.bootstrap, ORDERS]
        members = {
            group: spawn(*command, *arguments, group, "isolation.level=read_committed")
            for group, command in READERS.items()
        }
        last = {line.split()[0]: line for line in wanted}.values()
        wait_for("the last records", lambda: all(set(last) <= set(it.lines()) for it in members.values()))
        for group, member in members.items():
            member.finish()
            read[group] += member.lines()
            assert sorted(read[group]) == sorted(wanted), group

    def write(side: Side, label: str) -> None:
        transactor = Transactor(side.bootstrap, ORDERS)
        for commit in (False, True):
            transactor.begin(ORDERS, records(f"{label}-{commit}", 2))
            transactor.end(commit)
        wait_for("the markers", lambda: all(log.batches[-1].marker for log in side.logs(ORDERS)))
        send(side.bootstrap, ORDERS, records(label, 2), enable_idempotence=True)

    read_to_the_end(kafka.side)
    here = AdminClient({"bootstrap.servers": cluster.bootstrap})
    offsets = {group: committed(kafka.admin, group) for group in READERS}
    wait_for("the groups' offsets", lambda: {group: committed(here, group) for group in READERS} == offsets)
    # A Java consumer that got such an epoch with its offset would ignore all metadata here.
    assert max(one.leader_epoch for one in copy.partitions(ORDERS)) < HIGH_EPOCH

    mirror.pause()
    write(kafka.side, "before")
    promoted = mirror.ask("promote")
    ends = {topic: kafka.side.offsets(topic) for topic in TOPICS}
    assert {one["topic"]: one["end_offsets"] for one in promoted["topics"]} == ends
    assert promoted["groups"] == len(READERS)
    assert {one["state"] for one in mirror.topics().values()} == {"promoted"}
    assert_same_batches(kafka.side, copy, ORDERS)

    write(copy, "after")
    run(*READERS["java"], "produce", cluster.bootstrap, ORDERS, "zstd", stdin="from-java\n")
    read_to_the_end(copy)
    for lines in read.values():
        values = [line.split()[2] for line in lines]
        labels = ("before-", "after-", "before-False", "after-False", "from-java")
        assert [sum(value.startswith(label) for value in values) for label in labels] == [12, 12, 0, 0, 1]
    first = send(cluster.bootstrap, TRIMMED, [{"partition": 1, "value": b"first"}], enable_idempotence=True)
    assert first[0].offset() == STARTS[1]
