"""What TLS, logins and ACLs cost: the comparison's loads, on a cluster with them and on one without.

A machine's speed drifts. So both clusters stay up and take turns at each group of loads, and a ratio is
only ever taken within a round.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import comparison
from clusters import Java, Raftline
from comparison import Figures, Plan, note
from report import amount, markdown
from secured import Secured
from wire import MECHANISM

ROWS = [
    ("Bulk write, fsync", "MB/s", "bulk_fsync"),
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
    ("ProducerPerformance, fsync", "MB/s", "java_fsync"),
    ("ProducerPerformance, no fsync", "MB/s", "java_no_fsync"),
    ("ConsumerPerformance", "MB/s", "java_read"),
    ("Own client over gRPC: bulk write, fsync", "MB/s", "grpc_fsync"),
    ("Own client over gRPC: bulk write, no fsync", "MB/s", "grpc_no_fsync"),
    ("Own client over gRPC: reading a backlog", "MB/s", "grpc_read"),
]


@dataclass
class Round:
    plain: Figures = field(default_factory=dict)
    secured: Figures = field(default_factory=dict)


def measure(folder: Path, binary: Path, java: Java | None, plan: Plan) -> list[Round]:
    steps: list[Callable[[Raftline, Figures], None]] = [
        lambda cluster, figures: comparison.measure_loads(cluster, "fsync", plan, figures),
        lambda cluster, figures: comparison.measure_loads(cluster, "no_fsync", plan, figures),
        lambda cluster, figures: comparison.measure_own_client(cluster, plan, figures),
    ]
    if java:
        steps.append(lambda cluster, figures: comparison.measure_java_tools(cluster, java, plan, figures))
    rounds = [Round() for _ in range(plan.rounds)]
    with Secured(folder, binary) as secured, Raftline(folder, binary) as plain:
        for cluster in (plain, secured):
            comparison.warm_up(cluster, plan)
        for index, this in enumerate(rounds):
            note(f"round {index + 1} of {plan.rounds}")
            turns = [(plain, this.plain), (secured, this.secured)]
            for step in steps:
                for cluster, figures in reversed(turns) if index % 2 else turns:
                    step(cluster, figures)
    return rounds


def describe(plan: Plan) -> str:
    return (
        f"With TLS, nodes and clients all use it, and the client logs in as a user with ACLs, by {MECHANISM}"
        f" or, over gRPC, by its password. Each figure is a median over {plan.rounds} round(s), and a ratio"
        " is the figure with TLS over the one without in the same round."
    )


def table(rounds: list[Round]) -> str:
    rows = [row for row in ROWS if row[2] in rounds[0].plain]
    ratios = [[one.secured[key] / one.plain[key] for one in rounds] for _, _, key in rows]

    def medians(figures: list[Figures]) -> list[str]:
        return [amount(statistics.median(one[key] for one in figures), unit) for _, unit, key in rows]

    return markdown(
        {
            "Measure": [label for label, _, _ in rows],
            "Without TLS": medians([one.plain for one in rounds]),
            "With TLS": medians([one.secured for one in rounds]),
            "Ratio": [f"{statistics.median(each):.2f}" for each in ratios],
            "Its range": [f"{min(each):.2f} to {max(each):.2f}" if each[1:] else "" for each in ratios],
        }
    )
