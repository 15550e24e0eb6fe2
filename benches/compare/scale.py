"""How real raftline brokers bear many partitions, connections and bytes."""

import contextlib
import resource
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import loads
import metrics
import wire
from clusters import Node, Raftline, wait_for
from machine import GB, memory_mb
from plan import Plan, note
from table import Row
from topics import Topic
from wire import PATIENCE_S, Connection

SLOW_READER_PAUSE_S = 0.05


@dataclass
class Sizes:
    partitions: int = 100_000
    connections: int = 10_000
    log_bytes: int = 10 * GB


@dataclass
class Cost:
    seconds: float
    memory_mb: float


def tenfold(what: str, small: Cost, large: Cost) -> Iterator[Row]:
    yield Row(f"{what}: time", "s", large.seconds, target="10 times a tenth's", bound=10 * small.seconds)
    yield Row(
        f"{what}: memory", "MB", large.memory_mb, target="10 times a tenth's", bound=10 * small.memory_mb
    )


def measure(folder: Path, binary: Path, plan: Plan, sizes: Sizes) -> Iterator[Row]:
    note(f"{sizes.partitions:,} partitions")
    with Raftline(folder, binary) as cluster:
        Topic(cluster, 1).write_to_each()
        for role, percent in idle_cpu(cluster, plan).items():
            yield Row(f"Idle CPU with one partition: busiest {role}", "%", percent)
    with Raftline(folder, binary) as cluster:
        small = create(cluster, sizes.partitions // 10)
    with Raftline(folder, binary) as cluster:
        yield from tenfold(
            f"Creating {sizes.partitions:,} partitions", small, create(cluster, sizes.partitions)
        )
        for role, percent in idle_cpu(cluster, plan).items():
            yield Row(f"Idle CPU with those: busiest {role}", "%", percent, bound=1)
        yield Row(
            "All leaders moved after kill -9", "s", move_leaders(cluster, sizes.partitions + 1), bound=2
        )

    note(f"{sizes.connections:,} connections")
    costs = []
    for count in (sizes.connections // 10, sizes.connections):
        with Raftline(folder, binary, size=1) as cluster:
            costs.append(connect(cluster, count))
    yield from tenfold(f"Opening {sizes.connections:,} connections", *costs)

    note(f"{sizes.log_bytes / GB:g} GB of logs")
    with Raftline(folder, binary, size=1) as cluster:
        old = Topic(cluster, loads.BULK_PARTITIONS)
        old.write_to_each()
        small, large = (fill_and_restart(old, sizes.log_bytes * tenths // 10) for tenths in (1, 9))
        what = f"Restart after kill -9 with {sizes.log_bytes / GB:g} GB"
        yield Row(f"{what}, to a write", "s", large.seconds, bound=2)
        yield from tenfold(what, small, large)
        cluster.settle(plan.settle_s)
        alone, beside = slow_reader(old, plan.seconds)
        yield Row(
            "Writer's p99 beside a slow reader", "ms", beside, target="Twice that alone", bound=2 * alone
        )


def leads(broker: Node) -> int:
    return int(metrics.value(broker, "broker_leaders"))


def wait_for_leaders(brokers: list[Node], partitions: int) -> None:
    wait_for("the leaders", lambda: sum(map(leads, brokers)) == partitions, pause=0.02)


def create(cluster: Raftline, partitions: int) -> Cost:
    """Until the brokers say that they lead them all."""
    Topic(cluster, 1).write_to_each()
    started = time.monotonic()
    Topic(cluster, partitions)
    wait_for_leaders(cluster.brokers, partitions + 1)
    return Cost(time.monotonic() - started, memory_mb(cluster.pids()))


def idle_cpu(cluster: Raftline, plan: Plan) -> dict[str, float]:
    cluster.settle(plan.settle_s)
    return cluster.idle_cpu(plan.seconds)


def move_leaders(cluster: Raftline, partitions: int) -> float:
    started = time.monotonic()
    cluster.brokers[0].kill()
    wait_for_leaders(cluster.brokers[1:], partitions)
    return time.monotonic() - started


def connect(cluster: Raftline, count: int) -> Cost:
    """Each connection has a request answered, and stays open."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    Topic(cluster, 1).write_to_each()
    with contextlib.ExitStack() as connections:
        started = time.monotonic()
        for _ in range(count):
            wire.metadata(connections.enter_context(Connection(cluster.brokers[0].address)))
        return Cost(time.monotonic() - started, memory_mb([cluster.brokers[0].process.pid]))


def fill_and_restart(topic: Topic, more_bytes: int) -> Cost:
    """The broker is killed right after its last write, so it has no checkpoint of the end."""
    broker = topic.cluster.brokers[0]
    loads.write(topic, loads.BULK_RECORDS, PATIENCE_S, more_bytes)
    broker.kill()
    started = time.monotonic()
    topic.cluster.start(broker)
    topic.write_to_each()
    return Cost(time.monotonic() - started, memory_mb([broker.process.pid]))


def slow_reader(old: Topic, seconds: float) -> tuple[float, float]:
    """A writer's p99 alone, and beside a reader of about 20 MB/s that are not in the page cache."""
    old.cluster.evict_logs()
    done = threading.Event()

    def read() -> None:
        offset = 0
        with Connection(old.leaders[0]) as connection:
            while not done.wait(SLOW_READER_PAUSE_S):
                offset = wire.fetch(connection, old.name, 0, offset).next_offset

    with Topic(old.cluster, 1) as topic, ThreadPoolExecutor(1) as pool:
        alone = loads.single(topic, seconds / 2)[1]
        reader = pool.submit(read)
        try:
            beside = loads.single(topic, seconds / 2)[1]
        finally:
            done.set()
        reader.result()
    return alone, beside
