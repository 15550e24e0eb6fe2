"""Loads of 1 KiB records with acks=all. Every response is checked."""

import math
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import wire
from clusters import Java, output
from machine import MB
from topics import RECORD_BYTES, Topic, random_batch
from wire import Connection
from workers import Throughput, metered

BULK_PARTITIONS, BULK_RECORDS = 12, 128
TRANSACTION_PARTITIONS = 3
IN_FLIGHT = 5
MAX_BYTES = 2 << 30


def on_every_lane(topic: Topic, work: Callable[[Connection, list[int]], int]) -> Throughput:
    """`work` returns the number of records that it moved. The measurement starts after logging in."""

    def job(connection: Connection, partitions: list[int]) -> int:
        return RECORD_BYTES * work(connection, partitions)

    with ExitStack() as opened:
        lanes = [(opened.enter_context(topic.cluster.connect(at)), led) for at, led in topic.lanes()]
        return metered(topic.cluster, [partial(job, *lane) for lane in lanes])


def write(topic: Topic, records_per_batch: int, seconds: float, max_bytes: int = MAX_BYTES) -> Throughput:
    """Each request has one batch for every partition of its lane."""
    records = random_batch(records_per_batch)
    requests = math.ceil(max_bytes / (topic.partitions * records_per_batch * RECORD_BYTES))

    def work(connection: Connection, partitions: list[int]) -> int:
        deadline = time.monotonic() + seconds
        frame, sent = wire.produce(topic.name, partitions, records), 0
        while sent == 0 or (sent < requests and time.monotonic() < deadline):
            if sent >= IN_FLIGHT:
                wire.check_produced(connection.receive())
            connection.send(frame)
            sent += 1
        for _ in range(min(sent, IN_FLIGHT)):
            wire.check_produced(connection.receive())
        return sent * len(partitions) * records_per_batch

    return on_every_lane(topic, work)


def read(topic: Topic) -> Throughput:
    """All of the topic, 1 MiB at a time on each connection."""

    def drain(connection: Connection, partition: int) -> int:
        at = wire.Fetched(next_offset=0, end_offset=1)
        while at.next_offset < at.end_offset:
            at = wire.fetch(connection, topic.name, partition, at.next_offset)
        return at.next_offset

    return on_every_lane(topic, lambda connection, led: sum(drain(connection, one) for one in led))


def single(topic: Topic, seconds: float) -> tuple[float, float]:
    """One record at a time: the median and the 99th percentile of the wait, in milliseconds."""
    frame = wire.produce(topic.name, [0], random_batch(1))
    with topic.cluster.connect(topic.leaders[0]) as connection:
        return time_each(lambda: wire.check_produced(connection.call(frame)), seconds)


def time_each(call: Callable[[], None], seconds: float) -> tuple[float, float]:
    """Repeats a call: the median and the 99th percentile of its times, in milliseconds."""
    deadline, waits = time.perf_counter() + seconds, []
    while (started := time.perf_counter()) < deadline:
        call()
        waits.append(1000 * (time.perf_counter() - started))
    waits.sort()
    return waits[len(waits) // 2], waits[len(waits) * 99 // 100]


def java_write(java: Java, topic: Topic, records: int) -> float:
    """Kafka's ProducerPerformance, in MB/s."""
    # Without a file of payloads it spends most of its time making random ones.
    payloads = topic.cluster.folder / "payloads"
    payloads.write_text("x" * RECORD_BYTES)
    arguments = f"--topic {topic.name} --num-records {records} --throughput -1"
    arguments += f" --command-property acks=all linger.ms=5 batch.size={BULK_RECORDS << 10}"
    flags = [*topic.cluster.java_flags(), "--payload-file", str(payloads)]
    report = java.tool("ProducerPerformance", [*flags, *arguments.split()])
    sent, rate = re.findall(r"(\d+) records sent, ([\d.]+) records/sec", report)[-1]
    if int(sent) != records:
        raise wire.Refused(f"ProducerPerformance sent {sent} of {records} records")
    return float(rate) * RECORD_BYTES / MB


def java_read(java: Java, topic: Topic, records: int) -> float:
    """Kafka's ConsumerPerformance, in MB/s, without the time to join its group."""
    arguments = f"--topic {topic.name} --group {topic.name} --num-records {records} --timeout 60000"
    lines = java.tool("ConsumerPerformance", [*topic.cluster.java_flags(), *arguments.split()]).splitlines()
    report = dict(zip(lines[0].split(", "), lines[-1].split(", "), strict=True))
    if int(report["data.consumed.in.nMsg"]) < records:
        raise wire.Refused(f"ConsumerPerformance read {report['data.consumed.in.nMsg']} of {records} records")
    return float(report["fetch.nMsg.sec"]) * RECORD_BYTES / MB


def java_commits(java: Java, topic: Topic, seconds: float) -> tuple[float, float]:
    """One transaction at a time: the median and the 99th percentile from its start to its commit, in ms."""
    host, port = topic.leaders[0]
    program = str(Path(__file__).with_name("Commits.java"))
    median, worst = output(java.command(program, [f"{host}:{port}", topic.name, str(seconds)])).split()
    return float(median), float(worst)
