"""The comparison's loads on two clusters of raftline: without TLS and with it, or of two builds.

A machine's speed drifts. So both clusters stay up and take turns at each group of loads, and a ratio is
only ever taken within a round.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

import comparison
from clusters import Java, Raftline
from comparison import Figures, Plan, note
from report import amount, markdown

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
    first: Figures = field(default_factory=dict)
    second: Figures = field(default_factory=dict)


def measure(first: Raftline, second: Raftline, java: Java | None, plan: Plan) -> list[Round]:
    steps: list[Callable[[Raftline, Figures], None]] = [
        lambda cluster, figures: comparison.measure_loads(cluster, "fsync", plan, figures),
        lambda cluster, figures: comparison.measure_loads(cluster, "no_fsync", plan, figures),
        lambda cluster, figures: comparison.measure_own_client(cluster, plan, figures),
    ]
    if java:
        steps.append(lambda cluster, figures: comparison.measure_java_tools(cluster, java, plan, figures))
    rounds = [Round() for _ in range(plan.rounds)]
    with second, first:
        for cluster in (first, second):
            comparison.warm_up(cluster, plan)
        for index, this in enumerate(rounds):
            note(f"round {index + 1} of {plan.rounds}")
            turns = [(first, this.first), (second, this.second)]
            for step in steps:
                for cluster, figures in reversed(turns) if index % 2 else turns:
                    step(cluster, figures)
    return rounds


def describe(plan: Plan) -> str:
    return (
        f"Each figure is a median over {plan.rounds} round(s), and a ratio is the second figure over the"
        " first in the same round."
    )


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
