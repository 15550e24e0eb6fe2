"""What many short-lived idempotent producers cost a broker in memory, and another writer in pauses."""

import contextlib
import time

import machine
import metrics
import wire
from clusters import Raftline, wait_for
from plan import Figures, Plan
from topics import Topic, random_batch
from wire import PATIENCE_S
from workers import FORK, Worker

PARTITIONS = 150
WRITER_PAUSE_S = 0.002


def measure(cluster: Raftline, plan: Plan) -> Figures:
    def largest_broker(field: str) -> float:
        return max(machine.resident_mb(broker.process.pid, field) for broker in cluster.brokers)

    done = FORK.Event()

    def longest_wait_ms(topic: Topic) -> float:
        frame, longest = wire.produce(topic.name, [0], random_batch(1)), 0.0
        deadline = time.monotonic() + 4 * PATIENCE_S
        with cluster.connect(topic.leaders[0]) as connection:
            while not done.wait(WRITER_PAUSE_S) and (started := time.monotonic()) < deadline:
                wire.check_produced(connection.call(frame))
                longest = max(longest, time.monotonic() - started)
        return 1000 * longest

    with Topic(cluster, 1) as other:
        with Topic(cluster, PARTITIONS) as topic, Worker(lambda: longest_wait_ms(other)) as writer:
            cluster.settle(plan.settle_s)
            figures = {"producers_before": largest_broker("VmRSS")}
            writer.start()
            come_and_go(topic, plan.producers)
            metrics.pass_a_checkpoint(cluster)
            done.set()
            figures |= {"producers_pause": writer.result(), "producers_peak": largest_broker("VmHWM")}
        time.sleep(plan.release_memory_s)
        return figures | {"producers_after": largest_broker("VmRSS")}


def come_and_go(topic: Topic, producers: int) -> None:
    """One after another, each producer gets an id, and writes one small record to every partition."""
    with contextlib.ExitStack() as opened:
        lanes = [(opened.enter_context(topic.cluster.connect(at)), led) for at, led in topic.lanes(1)]
        for _ in range(producers):
            producer = wait_for("a producer id", lambda: wire.init_producer(lanes[0][0]))
            records = wire.batch([b"short-lived"], producer=producer)
            for connection, led in lanes:
                connection.send(wire.produce(topic.name, led, records))
            for connection, _ in lanes:
                wire.check_produced(connection.receive())
