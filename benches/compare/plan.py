"""How long and how large each load is, and where its results go."""

import sys
import time
from dataclasses import dataclass

Figures = dict[str, float]


@dataclass(frozen=True)
class Plan:
    seconds: float = 6
    # raftline only has to get its memory and journal files.
    warm_up_s: float = 10
    settle_s: float = 15
    backlog_bytes: int = 2 << 30
    java_records: int = 500_000
    many_partitions: int = 10_000
    wide_partitions: int = 1000
    # Records a second, each about a batch of its own: an eighth of Kafka's wide write without fsync.
    production_rate: int = 1000
    production_warm_up_s: float = 30
    production_s: float = 15
    # In each round. A tenth must exceed what the workers hold at once.
    queue_records: int = 500_000
    # For the JIT compilers of the client and of Kafka.
    queue_warm_up_s: float = 40
    producers: int = 10_000
    release_memory_s: float = 10
    # These fit in one pass of compaction, and eight times as many do not.
    keys: int = 600_000
    locked_partitions: int = 100_000
    # Only the measurement of a pair of clusters is repeated.
    rounds: int = 1


QUICK = Plan(
    seconds=0.5,
    warm_up_s=0.5,
    settle_s=0.1,
    backlog_bytes=32 << 20,
    java_records=10_000,
    many_partitions=200,
    wide_partitions=100,
    production_rate=200,
    production_warm_up_s=4,
    production_s=2,
    queue_records=20_000,
    queue_warm_up_s=1,
    producers=20,
    release_memory_s=0.5,
    keys=2000,
    locked_partitions=1000,
)


def note(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)
