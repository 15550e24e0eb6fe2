"""The simpler measurements. Each makes its topics, lets the cluster settle and runs a load."""

import itertools
import signal
import time

import faults
import loads
import machine
import metrics
from clusters import Cluster, Java, Raftline
from loads import BULK_PARTITIONS, BULK_RECORDS, TRANSACTION_PARTITIONS
from plan import Figures, Plan, note
from topics import Topic
from wire import PATIENCE_S

MODES = {"fsync": True, "no_fsync": False}
MANY_TOPICS = 10


def idle(cluster: Cluster, plan: Plan) -> Figures:
    """On a cluster that has just been started."""
    with Topic(cluster, 1):
        start = time.monotonic() - cluster.started
        cluster.settle(plan.settle_s)
        memory = machine.memory_mb(cluster.pids())
        return {
            "start": start,
            "idle_memory": memory,
            "idle_cpu": max(cluster.idle_cpu(plan.seconds).values()),
        }


def warm_up(cluster: Cluster, plan: Plan) -> None:
    """Runs every load in turn, so that the JVM has compiled what will be measured."""
    note(f"{cluster.name}: warming up for {plan.warm_up_s:.0f} s")
    deadline, seconds = time.monotonic() + plan.warm_up_s, min(plan.seconds / 2, plan.warm_up_s / 8)
    with Topic(cluster, plan.wide_partitions // 10, fsync=False) as wide:
        for fsync in itertools.cycle(MODES.values()):
            if time.monotonic() >= deadline:
                break
            with Topic(cluster, BULK_PARTITIONS, fsync) as topic:
                loads.write(topic, BULK_RECORDS, seconds)
                loads.read(topic)
                loads.single(topic, seconds)
                loads.write(topic, 1, seconds)
            loads.write(wide, 1, seconds, loads.MAX_BYTES // 16)


def warm_up_tls(cluster: Cluster, plan: Plan) -> None:
    """Shorter, with only the loads that are measured with TLS. The production workload has its own."""
    seconds = plan.warm_up_s * 0.4
    note(f"{cluster.name}: warming up for {seconds:.0f} s")
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with Topic(cluster, BULK_PARTITIONS) as topic:
            loads.write(topic, BULK_RECORDS, min(plan.seconds, seconds / 2))
            loads.read(topic)


def single(cluster: Cluster, plan: Plan, mode: str) -> Figures:
    with Topic(cluster, 1, MODES[mode]) as topic:
        cluster.settle(plan.settle_s)
        median, p99 = loads.single(topic, plan.seconds)
    return {f"single_{mode}_p50": median, f"single_{mode}_p99": p99}


def bulk(cluster: Cluster, plan: Plan, mode: str) -> Figures:
    with Topic(cluster, BULK_PARTITIONS, MODES[mode]) as topic:
        cluster.settle(plan.settle_s)
        return loads.write(topic, BULK_RECORDS, plan.seconds).figures(f"bulk_{mode}")


def wide(cluster: Cluster, plan: Plan, mode: str) -> Figures:
    with Topic(cluster, plan.wide_partitions, MODES[mode]) as topic:
        cluster.settle(plan.settle_s)
        return loads.write(topic, 1, plan.seconds).figures(f"wide_{mode}")


def fill(topic: Topic, plan: Plan) -> None:
    """With the same number of bytes in every system."""
    loads.write(topic, BULK_RECORDS, PATIENCE_S, plan.backlog_bytes)
    topic.cluster.settle(plan.settle_s)


def backlog(cluster: Cluster, plan: Plan) -> Figures:
    """Written without fsync and read back, then read from the disk; and written with the default settings."""
    with Topic(cluster, BULK_PARTITIONS, fsync=False) as topic:
        fill(topic, plan)
        fresh = default = loads.read(topic)
        cluster.evict_logs()
        cold = loads.read(topic)
    # Kafka's default is no fsync, which has just been measured.
    if cluster.durability[False]:
        with Topic(cluster, BULK_PARTITIONS) as topic:
            fill(topic, plan)
            default = loads.read(topic)
    return fresh.figures("read") | cold.figures("read_cold") | default.figures("read_default")


def bulk_and_backlog(cluster: Cluster, plan: Plan) -> Figures:
    """The rows of `bulk` and `backlog` that are repeated with TLS."""
    figures = bulk(cluster, plan, "fsync")
    with Topic(cluster, BULK_PARTITIONS, fsync=False) as topic:
        cluster.settle(plan.settle_s)
        figures |= loads.write(topic, BULK_RECORDS, PATIENCE_S, plan.backlog_bytes).figures("bulk_no_fsync")
        cluster.settle(plan.settle_s)
        return figures | loads.read(topic).figures("read")


def java_tools(cluster: Cluster, java: Java, plan: Plan) -> Figures:
    figures = {}
    for mode, fsync in MODES.items():
        with Topic(cluster, BULK_PARTITIONS, fsync) as topic:
            cluster.settle(plan.settle_s)
            figures[f"java_{mode}"] = loads.java_write(java, topic, plan.java_records)
            if not fsync:
                cluster.settle(plan.settle_s)
                figures["java_read"] = loads.java_read(java, topic, plan.java_records)
    return figures


def transactions(cluster: Cluster, java: Java, plan: Plan) -> Figures:
    with Topic(cluster, TRANSACTION_PARTITIONS, fsync=True) as topic:
        cluster.settle(plan.settle_s)
        median, p99 = loads.java_commits(java, topic, plan.seconds)
    return {"commit_p50": median, "commit_p99": p99}


def own_client(cluster: Raftline, plan: Plan) -> Figures:
    amount = f"--size 1KiB --duration {plan.seconds * 1000:.0f} --records {loads.MAX_BYTES >> 10}"
    figures = {}
    for mode, fsync in MODES.items():
        with Topic(cluster, BULK_PARTITIONS, fsync) as topic:
            cluster.settle(plan.settle_s)
            figures[f"grpc_{mode}"] = cluster.ask(f"bench produce --topic {topic.name} {amount}")["mb_per_s"]
            if not fsync:
                cluster.settle(plan.settle_s)
                figures["grpc_read"] = cluster.ask(f"bench consume {topic.name}")["mb_per_s"]
    return figures


def failures(cluster: Cluster, plan: Plan) -> Figures:
    figures = {}
    for name, fault in [("leader_frozen", signal.SIGSTOP), ("leader_killed", signal.SIGKILL)]:
        cluster.settle(plan.settle_s)
        figures[name] = faults.leader_pause(cluster, fault)
    cluster.settle(plan.settle_s)
    return figures | {"controller_killed": faults.controller_pause(cluster)}


def many_partitions(cluster: Cluster, plan: Plan) -> Figures:
    Topic(cluster, 1).write_to_each()
    started = time.monotonic()
    # Kafka's controller refuses a topic that takes more than 10,000 records to create.
    for topic in [Topic(cluster, plan.many_partitions // MANY_TOPICS) for _ in range(MANY_TOPICS)]:
        topic.write_to_each()
    figures = {"many_time": time.monotonic() - started, "many_memory": machine.memory_mb(cluster.pids())}
    if isinstance(cluster, Raftline):
        # A broker is not idle until those writes are in a checkpoint.
        metrics.pass_a_checkpoint(cluster)
    cluster.settle(plan.settle_s)
    return figures | {"many_idle_cpu": max(cluster.idle_cpu(plan.seconds).values())}
