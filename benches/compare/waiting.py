"""What a small write costs its leader beside ten consumers that wait on every partition of a wide topic."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import wire
from clusters import Cluster
from plan import Figures, Plan
from topics import Topic
from wire import PATIENCE_S

CONSUMERS = 10
# Slow enough that a consumer is waiting again before the next write, so that writes do not share a wakeup.
WRITES_PER_S = 100
MIN_BYTES = {"patient": 1_000_000, "default": 1}
# Java's client uses fetch sessions (KIP-227), and librdkafka does not.
SESSIONS = {"session": True, "sessionless": False}


def measure(cluster: Cluster, plan: Plan) -> Figures:
    with Topic(cluster, plan.wide_partitions) as topic:
        cluster.settle(plan.settle_s)
        figures = {"waiting_alone": write(topic, plan.seconds)[0]}
        for patience, min_bytes in MIN_BYTES.items():
            for kind, session in SESSIONS.items():
                figures[f"waiting_{patience}_{kind}"] = write_beside(topic, plan.seconds, min_bytes, session)
    return figures


def write(topic: Topic, seconds: float) -> tuple[float, int]:
    """Writes to partition 0. Returns its leader's CPU milliseconds for each write, and its end offset."""
    frame, leader = wire.produce(topic.name, [0], wire.batch([os.urandom(100)])), [topic.leader(0)]
    with topic.cluster.connect(topic.leaders[0]) as connection:

        def paced(count: int) -> float:
            started, cpu = time.monotonic(), topic.cluster.cpu_seconds(leader)
            for index in range(count):
                wire.check_produced(connection.call(frame))
                time.sleep(max(started + (index + 1) / WRITES_PER_S - time.monotonic(), 0))
            return 1000 * (topic.cluster.cpu_seconds(leader) - cpu) / count

        # Meanwhile the consumers read what is there already.
        paced(math.ceil(seconds / 6 * WRITES_PER_S))
        cost = paced(math.ceil(seconds * 2 / 3 * WRITES_PER_S))
        return cost, wire.fetch(connection, topic.name, 0, 0).end_offset


def write_beside(topic: Topic, seconds: float, min_bytes: int, session: bool) -> float:
    """Each consumer has a fetch waiting at every broker, and must get every record."""
    end_offset, deadline = math.inf, math.inf

    def consume(fetcher: wire.Fetcher) -> None:
        while fetcher.offsets.get(0, math.inf) < end_offset or end_offset == math.inf:
            if time.monotonic() > deadline:
                raise TimeoutError(f"a consumer did not reach offset {end_offset} of {topic.name}/0")
            fetcher.fetch()

    lanes = topic.lanes(1) * CONSUMERS
    with ExitStack() as opened, ThreadPoolExecutor(len(lanes)) as pool:
        fetchers = [
            wire.Fetcher(opened.enter_context(topic.cluster.connect(at)), topic.name, led, min_bytes, session)
            for at, led in lanes
        ]
        try:
            consumers = [pool.submit(consume, fetcher) for fetcher in fetchers]
            cost, end_offset = write(topic, seconds)
        except BaseException:
            end_offset = 0
            raise
        deadline = time.monotonic() + PATIENCE_S
        for consumer in consumers:
            consumer.result()
    return cost
