"""Share groups, with Java's and franz-go's share consumers, a gRPC worker, and Kafka's tools."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    ResourceType,
)

from clients import read_all, send
from conftest import Create
from grpc_worker import Queues, pb
from processes import BUILT, JAVA, WORKERS
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Process, Spawn, output
from raftline_testing.waiting import DEADLINE, until

TOOLS = "org.apache.kafka.tools.consumer"
PARTITIONS, DELIVERY_LIMIT, MAX_BACKLOG = 3, 5, 150
# Shorter than the work on a slow record.
LOCK_MS = 4000
FRANZ_TESTS = [
    "TestConsumeRegexShareSkipsInternal",
    "TestShareGroup",
    "TestShareGroupAckOnClose",
    "TestShareGroupETL",
    "TestShareGroupOffsetsAdmin",
]

Place = tuple[int, int]


@dataclass
class Event:
    place: Place
    micros: int
    deliveries: int
    verdict: str


def events(kind: str, *workers: Process) -> list[Event]:
    """It also reads what a killed worker has printed."""
    lines = (line.split() for worker in workers for line in worker.out.read_text().split("\n")[:-1])
    own = (words[1:] for words in lines if words[0] == kind)
    return [Event((int(one[0]), int(one[1])), int(one[2]), int(one[3]), one[4]) for one in own]


def finished(*workers: Process) -> list[Event]:
    return [event for event in events("answered", *workers) if event.verdict in ("accept", "reject")]


def configure(admin: AdminClient, group: str, **settings: object) -> None:
    """The group starts at the first record, and `a_b=v` sets its config `a.b`."""
    entries = [
        ConfigEntry(key.replace("_", "."), str(value), incremental_operation=AlterConfigOpType.SET)
        for key, value in ({"share_auto_offset_reset": "earliest"} | settings).items()
    ]
    resource = ConfigResource(ResourceType.GROUP, group, incremental_configs=entries)
    admin.incremental_alter_configs([resource])[resource].result(DEADLINE)


def progress(bootstrap: str, group: str) -> list[Any]:
    return list(Queues(bootstrap).call("DescribeQueue", pb.DescribeQueueRequest(group=group)).partitions)


def is_drained(bootstrap: str, group: str, ends: Iterable[int]) -> bool:
    found = [(one.start_offset, one.unwritten_dead_letters) for one in progress(bootstrap, group)]
    return found == [(end, 0) for end in ends]


def test_three_kinds_of_worker_drain_a_queue_while_they_the_leader_and_the_coordinator_are_killed(
    cluster: Cluster, bootstrap: str, admin: AdminClient, create: Create, spawn: Spawn
) -> None:
    group = topic = create(PARTITIONS)
    letters = f"dlq.{topic}"
    opted_in = NewTopic(letters, 1, 3, config={"errors.deadletterqueue.group.enable": "true"})
    admin.create_topics([opted_in])[letters].result(DEADLINE)
    configure(
        admin,
        group,
        share_record_lock_duration_ms=LOCK_MS,
        share_delivery_count_limit=DELIVERY_LIMIT,
        errors_deadletterqueue_topic_name=letters,
    )
    everyone: list[Process] = []
    workers: dict[str, Process] = {}
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
    kinds, sent = ["good"] * 13 + ["flaky", "flaky", "bad", "poison"], 0

    def start(name: str) -> None:
        workers[name] = spawn(*WORKERS[name], bootstrap, topic, group)
        everyone.append(workers[name])

    def feed_until(condition: Callable[[], object]) -> None:
        def feed() -> object:
            nonlocal sent
            delivered = {event.place for event in events("got", *everyone)}
            for _ in range(min(6, len(delivered) + MAX_BACKLOG - sent)):
                value = f"{kinds[sent % len(kinds)]} {sent}"
                producer.produce(topic, value.encode(), partition=sent % PARTITIONS)
                sent += 1
            producer.poll(0)
            assert all(worker.lines() is not None for worker in workers.values())
            return condition()

        until(feed)

    def all_get_on() -> None:
        """Until each worker has finished another record in each partition."""
        before = {worker: len(finished(worker)) for worker in workers.values()}
        feed_until(
            lambda: all(
                len({event.place[0] for event in finished(worker)[count:]}) == PARTITIONS
                for worker, count in before.items()
            )
        )

    for name in WORKERS:
        start(name)
    all_get_on()

    # Each is killed while it holds records.
    for worker in workers.values():
        worker.write(["freeze"])
    feed_until(lambda: all("frozen" in worker.lines() for worker in workers.values()))
    for name in WORKERS:
        workers[name].kill()
        start(name)

    def coordinator() -> int:
        return cluster.cli().ask("group", "describe", group)["coordinator"]

    def other_leader() -> int:
        spared = coordinator()
        leaders = [one["leader"] for one in cluster.partitions(topic)]
        return next((leader for leader in leaders if leader != spared), spared)

    for victim in (other_leader, coordinator):
        # The queue is busy as the broker dies, and must get on while it is still down.
        all_get_on()
        node = victim()
        feed_until(lambda: producer.flush(DEADLINE) == 0)
        cluster.kill(node)
        all_get_on()
        cluster.start_missing()

    assert producer.flush(DEADLINE) == 0
    records = {(one.partition(), one.offset()): one.value() for one in read_all(bootstrap, topic, PARTITIONS)}
    assert len(records) == sent
    ends = Counter(partition for partition, _ in records)
    until(lambda: is_drained(bootstrap, group, [ends[partition] for partition in range(PARTITIONS)]))
    for worker in workers.values():
        worker.finish()

    dead: dict[Place, int] = {}
    for letter in read_all(bootstrap, letters):
        headers: dict[str, Any] = dict(letter.headers() or [])
        assert (headers["__dlq.errors.topic"].decode(), headers["__dlq.errors.group"].decode()) == (
            topic,
            group,
        )
        place = int(headers["__dlq.errors.partition"]), int(headers["__dlq.errors.offset"])
        dead[place] = int(headers["__dlq.errors.delivery.count"])
    got, ends_answered = events("got", *everyone), finished(*everyone)
    final = {event.place: event for event in ends_answered}
    assert len(final) == len(ends_answered), "a record was finished twice"
    assert [one for one in got if one.place in final and one.micros > final[one.place].micros] == []
    # An acceptance may count though its answer is lost.
    accepted = {event.place for event in got if event.verdict == "accept"}
    assert accepted | dead.keys() == records.keys()
    assert [place for place in dead if place in final and final[place].verdict == "accept"] == []
    rejected = {place for place, value in records.items() if (value or b"").startswith(b"bad")}
    assert {count for place, count in dead.items() if place not in rejected} == {DELIVERY_LIMIT}
    assert max(event.deliveries for event in got) == DELIVERY_LIMIT


def test_java_renews_a_lock_for_longer_than_it_lasts(
    bootstrap: str, admin: AdminClient, create: Create, spawn: Spawn
) -> None:
    group = topic = create()
    configure(admin, group, share_record_lock_duration_ms=LOCK_MS)
    send(bootstrap, topic, [b"slow 0"], enable_idempotence=True)
    worker = spawn(*WORKERS["java"], bootstrap, topic, group)
    until(lambda: worker.lines() and finished(worker))
    worker.finish()
    first, *_, last = events("answered", worker)
    assert (first.verdict, last.verdict, last.deliveries) == ("renew", "accept", 1)
    assert last.micros - first.micros > LOCK_MS * 1000


def test_java_takes_part_of_a_batch_in_record_limit_mode_and_no_aborted_record_if_it_reads_committed(
    bootstrap: str, admin: AdminClient, create: Create, spawn: Spawn
) -> None:
    group = topic = create()
    configure(admin, group, share_isolation_level="read_committed")
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": topic, "linger.ms": 1000})
    producer.init_transactions(DEADLINE)
    for end in (producer.commit_transaction, producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        for number in range(30):
            producer.produce(topic, b"good %d" % number)
        assert producer.flush(DEADLINE) == 0
        end(DEADLINE)

    limited = spawn(*WORKERS["java"], bootstrap, topic, group, "share.acquire.mode=record_limit")
    limited.write(["freeze"])
    until(lambda: "frozen" in limited.lines())
    assert [one.in_flight for one in progress(bootstrap, group)] == [10]
    # Its records come back as its connection ends, long before their locks do.
    limited.kill()
    worker = spawn(*WORKERS["java"], bootstrap, topic, group)
    until(lambda: is_drained(bootstrap, group, [93]))
    worker.finish()
    deliveries = sorted((event.place[1], event.deliveries) for event in events("got", worker))
    assert deliveries == [(offset, 2 if offset < 10 else 1) for offset in [*range(30), *range(62, 92)]]


def test_the_share_group_command_and_the_console_share_consumer(
    bootstrap: str, admin: AdminClient, create: Create, spawn: Spawn
) -> None:
    def groups(arguments: str) -> list[list[str]]:
        command = [*JAVA, f"{TOOLS}.group.ShareGroupCommand", "--bootstrap-server", bootstrap]
        return [line.split() for line in output(*command, *arguments.split()).splitlines() if line.strip()]

    group = topic = create()
    configure(admin, group)
    values = [f"good {number}" for number in range(20)]
    send(bootstrap, topic, [value.encode() for value in values], enable_idempotence=True)
    console = [*JAVA, f"{TOOLS}.ConsoleShareConsumer", "--bootstrap-server", bootstrap, "--topic", topic]
    assert output(*console, "--group", group, "--max-messages", 20).splitlines() == values

    worker = spawn(*WORKERS["franz-go"], bootstrap, topic, group)
    worker.write(["freeze"])
    send(bootstrap, topic, [b"good 20", b"good 21"], enable_idempotence=True)
    until(lambda: "frozen" in worker.lines())
    assert [group, "Stable"] in groups("--list --state")
    assert groups(f"--describe --group {group} --offsets")[1] == [group, topic, "0", "20", "2"]
    assert groups(f"--describe --group {group} --state")[1][-2:] == ["Stable", "1"]
    assert groups(f"--describe --group {group} --members")[1][2:] == ["/127.0.0.1", "kgo", "1", f"{topic}:0"]
    worker.finish()

    groups(f"--reset-offsets --group {group} --topic {topic} --to-earliest --execute")
    assert [(one.start_offset, one.waiting) for one in progress(bootstrap, group)] == [(0, 22)]
    assert groups(f"--delete-offsets --group {group} --topic {topic}")[1] == [topic, "Successful"]
    assert progress(bootstrap, group) == []
    assert "successful." in groups(f"--delete --group {group}")[0]
    assert group not in [one.group_id for one in admin.list_consumer_groups().result(DEADLINE).valid]


def test_franz_gos_own_share_tests_pass_and_none_is_skipped(bootstrap: str) -> None:
    wanted = {"KGO_SEEDS": bootstrap, "KGO_TEST_RECORDS": os.environ.get("KGO_TEST_RECORDS", "2000")}
    command = ["go", "tool", "test2json", BUILT / "kgo.test", "-test.v=test2json", "-test.parallel=5"]
    printed = output(*command, f"-test.run=^({'|'.join(FRANZ_TESTS)})$", env=os.environ | wanted)
    ends = [one for one in map(json.loads, printed.splitlines()) if one["Action"] in ("pass", "skip", "fail")]
    assert {one["Action"] for one in ends} == {"pass"}
    assert {one["Test"] for one in ends if "Test" in one} >= set(FRANZ_TESTS)
