"""The comparison's loads on two clusters of raftline: without TLS and with it, or of two builds.

A machine's speed drifts. So the two take turns, and a ratio is only ever taken within a round.
"""

import statistics
from dataclasses import dataclass, field
from pathlib import Path

import comparison
import steps
from clusters import Java, Raftline
from plan import Figures, Plan, note
from secured import Secured
from table import amount, markdown

LOADS = [
    "single",
    "bulk",
    "wide",
    "single-no-fsync",
    "bulk-no-fsync",
    "wide-no-fsync",
    "backlog",
    "grpc",
    "java",
]
BUILD_LOADS = [*LOADS, "idle", "transactions", "failures", "partitions"]

ROWS = [
    ("Bulk write, fsync", "MB/s", "bulk_fsync"),
    ("Bulk write, fsync: CPU", "s/GB", "bulk_fsync_cpu"),
    ("Bulk write, no fsync", "MB/s", "bulk_no_fsync"),
    ("Bulk write, no fsync: CPU", "s/GB", "bulk_no_fsync_cpu"),
    ("Wide write, fsync", "MB/s", "wide_fsync"),
    ("Wide write, no fsync", "MB/s", "wide_no_fsync"),
    ("Single record, fsync: p50", "ms", "single_fsync_p50"),
    ("Single record, fsync: p99", "ms", "single_fsync_p99"),
    ("Single record, no fsync: p50", "ms", "single_no_fsync_p50"),
    ("Single record, no fsync: p99", "ms", "single_no_fsync_p99"),
    ("Reading a backlog", "MB/s", "read"),
    ("Reading a backlog: CPU", "s/GB", "read_cpu"),
    ("Reading a backlog from the disk", "MB/s", "read_cold"),
    ("Reading a backlog of default settings", "MB/s", "read_default"),
    ("ProducerPerformance, fsync", "MB/s", "java_fsync"),
    ("ProducerPerformance, no fsync", "MB/s", "java_no_fsync"),
    ("ConsumerPerformance", "MB/s", "java_read"),
    ("Own client over gRPC: bulk write, fsync", "MB/s", "grpc_fsync"),
    ("Own client over gRPC: bulk write, no fsync", "MB/s", "grpc_no_fsync"),
    ("Own client over gRPC: reading a backlog", "MB/s", "grpc_read"),
    ("A transaction, fsync: p50", "ms", "commit_p50"),
    ("Pause after kill -9 of a leader", "s", "leader_killed"),
    ("Pause after a leader freezes", "s", "leader_frozen"),
    ("Controller killed, to a new topic's write", "s", "controller_killed"),
    ("Cold start to the first write", "s", "start"),
    ("Idle memory of six nodes", "MB", "idle_memory"),
    ("Many partitions created and written", "s", "many_time"),
    ("Many partitions created and written: memory", "MB", "many_memory"),
]


@dataclass
class Round:
    first: Figures = field(default_factory=dict)
    second: Figures = field(default_factory=dict)


def measure_builds(folder: Path, earlier: Path, later: Path, java: Java | None, plan: Plan) -> list[Round]:
    """Each turn has new clusters, since one can stay slower than its twin for as long as it runs."""
    rounds = [Round() for _ in range(plan.rounds)]
    for index, this in enumerate(rounds):
        note(f"round {index + 1} of {plan.rounds}")
        turns = [(earlier, this.first), (later, this.second)]
        for binary, figures in reversed(turns) if index % 2 else turns:
            for session in comparison.raftline_sessions(folder, binary):
                session.run(BUILD_LOADS, java, plan, figures)
    return rounds


def measure_tls(folder: Path, binary: Path, java: Java | None, plan: Plan) -> list[Round]:
    """Both clusters stay up, and take turns at each group of loads."""
    rounds = [Round() for _ in range(plan.rounds)]
    with Secured(folder, binary) as secured, Raftline(folder, binary) as plain:
        for cluster in (plain, secured):
            steps.warm_up(cluster, plan)
        for index, this in enumerate(rounds):
            note(f"round {index + 1} of {plan.rounds}")
            turns = [(plain, this.first), (secured, this.second)]
            for name in LOADS:
                for cluster, figures in reversed(turns) if index % 2 else turns:
                    figures.update(comparison.run(name, cluster, java, plan))
    return rounds


def table(rounds: list[Round], first: str, second: str) -> str:
    rows = [row for row in ROWS if row[2] in rounds[0].first]
    ratios = [[one.second[key] / one.first[key] for one in rounds] for _, _, key in rows]

    def medians(figures: list[Figures]) -> list[str]:
        return [amount(statistics.median(one[key] for one in figures), unit) for _, unit, key in rows]

    return markdown(
        {
            "Measure": [label for label, _, _ in rows],
            first: medians([one.first for one in rounds]),
            second: medians([one.second for one in rounds]),
            "Ratio": [f"{statistics.median(each):.2f}" for each in ratios],
            "Its range": [f"{min(each):.2f} to {max(each):.2f}" if each[1:] else "" for each in ratios],
        }
    )
