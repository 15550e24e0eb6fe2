"""What would limit a broker on many cores: its busiest lock or serial stage, and its longest hold of a lock.

Brokers measure both themselves, when they are started with `BROKER_FLAGS`.
"""

import time
from collections.abc import Callable
from pathlib import Path

import loads
import metrics
from clusters import Java, Node, Raftline, output
from plan import Figures, Plan
from production import Workload
from topics import Topic

BROKER_FLAGS = ("--shards", "16", "--time-locks")
RETENTION_CHECK_S = 5
SWEEP_FLAGS = ("--retention-check", f"{RETENTION_CHECK_S}s")


def is_supported(binary: Path) -> bool:
    return "--time-locks" in output([str(binary), "broker", "--help"])


def shares(cluster: Raftline, name: str, load: Callable[[], object]) -> Figures:
    """`stage_NAME/STAGE` is a stage's part of its broker's CPU time, in percent, where that is largest."""

    def sample(broker: Node) -> tuple[dict[str, float], float]:
        return metrics.samples(broker, "serial_cpu_seconds_total", "stage"), cluster.cpu_seconds([broker])

    before = [sample(broker) for broker in cluster.brokers]
    load()
    after = [sample(broker) for broker in cluster.brokers]
    figures: Figures = {}
    for (earlier, earlier_cpu), (later, later_cpu) in zip(before, after, strict=True):
        if not later:
            raise LookupError("a broker's metrics have no raftline_serial_cpu_seconds_total")
        for stage, seconds in later.items():
            key, share = (
                f"stage_{name}/{stage}",
                (seconds - earlier.get(stage, 0)) / (later_cpu - earlier_cpu),
            )
            figures[key] = max(figures.get(key, 0), 100 * share)
    return figures


def stages(cluster: Raftline, java: Java | None, plan: Plan) -> Figures:
    def writing(name: str, partitions: int, records_per_batch: int) -> Figures:
        with Topic(cluster, partitions) as topic:
            loads.write(topic, records_per_batch, plan.seconds / 3)
            cluster.settle(plan.settle_s)
            return shares(cluster, name, lambda: loads.write(topic, records_per_batch, plan.seconds))

    figures = writing("bulk", loads.BULK_PARTITIONS, loads.BULK_RECORDS)
    figures |= writing("wide", plan.wide_partitions, 1)
    if java:
        with Topic(cluster, plan.wide_partitions) as topic, Workload(java, topic, plan) as workload:
            # No latency is taken here, so the client needs less warming up.
            time.sleep(plan.production_warm_up_s / 3)
            figures |= shares(cluster, "production", lambda: time.sleep(plan.production_s * 2 / 3))
            workload.finish()
    return figures


def longest_hold(cluster: Raftline, plan: Plan) -> Figures:
    """Through creation, a write to each partition, a checkpoint, a retention sweep, a crash and a restart."""

    def longest_ms() -> float:
        return 1000 * max(metrics.value(broker, "lock_longest_hold_seconds") for broker in cluster.brokers)

    topic, victim = Topic(cluster, plan.locked_partitions), cluster.brokers[0]
    topic.write_to_each()
    metrics.pass_a_checkpoint(cluster)
    time.sleep(2 * RETENTION_CHECK_S)
    # The victim's gauge starts again with its process.
    before_crash = longest_ms()
    victim.kill()
    topic.write_to_each()
    cluster.start(victim)
    topic.wait_until_in_sync()
    cluster.settle(plan.settle_s)
    return {"hold_before_crash": before_crash, "hold": max(before_crash, longest_ms())}
