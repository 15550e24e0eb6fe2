"""The order of the measurements, which is the same for both systems."""

import itertools
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import faults
import loads
import machine
from clusters import Cluster, Java, Raftline
from loads import BULK_PARTITIONS, BULK_RECORDS, TRANSACTION_PARTITIONS, WIDE_PARTITIONS
from topics import Topic

Figures = dict[str, float]
MODES = {"fsync": True, "no_fsync": False}
MANY_TOPICS = 10


@dataclass
class Plan:
    seconds: float = 10
    warm_up_s: float = 420
    settle_s: float = 15
    java_records: int = 500_000
    many_partitions: int = 10_000
    # Only the measurement of a pair of clusters is repeated.
    rounds: int = 1


def note(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def limits(folder: Path, plan: Plan) -> Figures:
    note("the disk and the loopback")
    disk, disk_cpu = machine.disk_limit(folder, plan.seconds, cached=True)
    return {
        "disk": disk,
        "disk_cpu": disk_cpu,
        "disk_uncached": machine.disk_limit(folder, plan.seconds, cached=False)[0],
        "sync_one": machine.sync_ms(folder, 1, plan.seconds / 10),
        "sync_three": machine.sync_ms(folder, 3, plan.seconds / 10),
        "loopback": machine.loopback_mb_per_s(plan.seconds / 5),
    }


def measure(new_cluster: Callable[[], Cluster], java: Java | None, plan: Plan, figures: Figures) -> None:
    """Fills `figures` as it goes, so that a failure loses only what comes after it."""
    with new_cluster() as cluster:
        note(f"{cluster.name}: a cold start")
        with Topic(cluster, 1):
            figures["start"] = time.monotonic() - cluster.started
            cluster.settle(plan.settle_s)
            figures["idle_memory"] = machine.memory_mb(cluster.pids())
        warm_up(cluster, plan)
        for mode in MODES:
            measure_loads(cluster, mode, plan, figures)
        if isinstance(cluster, Raftline):
            measure_own_client(cluster, plan, figures)
        if java:
            measure_java_tools(cluster, java, plan, figures)
            measure_transactions(cluster, java, plan, figures)
        note(f"{cluster.name}: failures")
        cluster.settle(plan.settle_s)
        figures["leader_frozen"] = faults.leader_pause(cluster, signal.SIGSTOP)
        cluster.settle(plan.settle_s)
        figures["leader_killed"] = faults.leader_pause(cluster, signal.SIGKILL)
        cluster.settle(plan.settle_s)
        figures["controller_killed"] = faults.controller_pause(cluster)
    with new_cluster() as cluster:
        note(f"{cluster.name}: {plan.many_partitions:,} partitions in a new cluster")
        Topic(cluster, 1).write_to_each()
        started = time.monotonic()
        # Kafka's controller refuses a topic that takes more than 10,000 records to create.
        for topic in [Topic(cluster, plan.many_partitions // MANY_TOPICS) for _ in range(MANY_TOPICS)]:
            topic.write_to_each()
        figures["many_time"] = time.monotonic() - started
        figures["many_memory"] = machine.memory_mb(cluster.pids())


def warm_up(cluster: Cluster, plan: Plan) -> None:
    """Runs every load in turn, so that the JVM has compiled what will be measured."""
    note(f"{cluster.name}: warming up for {plan.warm_up_s:.0f} s")
    deadline, seconds = time.monotonic() + plan.warm_up_s, min(plan.seconds / 2, plan.warm_up_s / 8)
    with Topic(cluster, WIDE_PARTITIONS // 10, fsync=False) as wide:
        for fsync in itertools.cycle(MODES.values()):
            if time.monotonic() >= deadline:
                break
            with Topic(cluster, BULK_PARTITIONS, fsync) as topic:
                loads.write(topic, BULK_RECORDS, seconds)
                loads.read(topic)
                loads.single(topic, seconds)
                loads.write(topic, 1, seconds)
            loads.write(wide, 1, seconds, loads.MAX_BYTES // 16)


def measure_loads(cluster: Cluster, mode: str, plan: Plan, figures: Figures) -> None:
    def record(name: str, result: loads.Throughput) -> None:
        figures[name], figures[f"{name}_cpu"] = result.mb_per_s, result.cpu_s_per_gb

    note(f"{cluster.name}: single, bulk and wide, {mode}")
    with Topic(cluster, 1, MODES[mode]) as topic:
        cluster.settle(plan.settle_s)
        figures[f"single_{mode}_p50"], figures[f"single_{mode}_p99"] = loads.single(topic, plan.seconds)
    with Topic(cluster, BULK_PARTITIONS, MODES[mode]) as topic:
        cluster.settle(plan.settle_s)
        record(f"bulk_{mode}", loads.write(topic, BULK_RECORDS, plan.seconds))
        if not MODES[mode]:
            cluster.settle(plan.settle_s)
            record("read", loads.read(topic))
    with Topic(cluster, WIDE_PARTITIONS, MODES[mode]) as topic:
        cluster.settle(plan.settle_s)
        record(f"wide_{mode}", loads.write(topic, 1, plan.seconds))


def measure_java_tools(cluster: Cluster, java: Java, plan: Plan, figures: Figures) -> None:
    note(f"{cluster.name}: ProducerPerformance and ConsumerPerformance")
    for mode, fsync in MODES.items():
        with Topic(cluster, BULK_PARTITIONS, fsync) as topic:
            cluster.settle(plan.settle_s)
            figures[f"java_{mode}"] = loads.java_write(java, topic, plan.java_records)
            if not fsync:
                cluster.settle(plan.settle_s)
                figures["java_read"] = loads.java_read(java, topic, plan.java_records)


def measure_transactions(cluster: Cluster, java: Java, plan: Plan, figures: Figures) -> None:
    note(f"{cluster.name}: transactions")
    with Topic(cluster, TRANSACTION_PARTITIONS, fsync=True) as topic:
        cluster.settle(plan.settle_s)
        figures["commit_p50"], figures["commit_p99"] = loads.java_commits(java, topic, plan.seconds)


def measure_own_client(cluster: Raftline, plan: Plan, figures: Figures) -> None:
    note(f"{cluster.name}: its own client, over direct gRPC")
    amount = f"--size 1KiB --duration {plan.seconds * 1000:.0f} --records {loads.MAX_BYTES >> 10}"
    for mode, fsync in MODES.items():
        with Topic(cluster, BULK_PARTITIONS, fsync) as topic:
            cluster.settle(plan.settle_s)
            figures[f"grpc_{mode}"] = cluster.ask(f"bench produce --topic {topic.name} {amount}")["mb_per_s"]
            if not fsync:
                cluster.settle(plan.settle_s)
                figures["grpc_read"] = cluster.ask(f"bench consume {topic.name}")["mb_per_s"]
