"""How the CPU time of compacting a partition grows with its keys, on one broker."""

import itertools
import time

import wire
from clusters import Raftline, wait_for
from plan import Figures, Plan
from topics import Topic

FACTOR = 8
BROKER_FLAGS = ("--retention-check", "100ms")
SEGMENT_MS = 600_000
# The broker is quiet when it uses less than this share of a core for this long.
QUIET_SHARE, QUIET_S = 0.1, 0.3


def measure(cluster: Raftline, plan: Plan) -> Figures:
    few, many = (compact(cluster, plan, keys) for keys in (plan.keys, FACTOR * plan.keys))
    return {"compaction_few": few, "compaction_many": many, "compaction_ratio": many / few}


def compact(cluster: Raftline, plan: Plan, keys: int) -> float:
    """Writes each key, and a tenth of them again. Returns the CPU seconds from turning compaction on."""
    topic = Topic(cluster, 1, settings={"segment.bytes": str(16 << 20), "segment.ms": str(SEGMENT_MS)})
    topic.wait_until_in_sync()
    with topic.connect() as connection:

        def write_sentinel(ahead_ms: int = 0) -> bool:
            frame = wire.produce(topic.name, [0], wire.batch([b""], key=b"sentinel", ahead_ms=ahead_ms))
            return not wire.refused_partitions(connection.call(frame))

        # The first record goes only when a pass has reached its key's second record, after all the others.
        wait_for("the first write", write_sentinel)
        numbers = itertools.chain(range(keys), range(0, keys, 10))
        lines = "".join(f"{number:016}:a value\n" for number in numbers)
        cluster.cli().run("produce", topic.name, "--key-separator", ":", "--compression", "none", stdin=lines)
        wait_for("the last write", write_sentinel)
        wait_for("a write that closes the segment", lambda: write_sentinel(2 * SEGMENT_MS))
        cluster.settle(plan.settle_s)

        def is_quiet() -> bool:
            before = cluster.cpu_seconds(cluster.brokers)
            time.sleep(QUIET_S)
            return cluster.cpu_seconds(cluster.brokers) - before < QUIET_SHARE * QUIET_S

        cpu = cluster.cpu_seconds(cluster.brokers)
        wire.set_topic_config(connection, topic.name, "cleanup.policy", "compact")
        wait_for("compaction", lambda: is_quiet() and not wire.holds_offset_zero(connection, topic.name))
        cpu = cluster.cpu_seconds(cluster.brokers) - cpu
        wire.delete_topic(connection, topic.name)
    return cpu
