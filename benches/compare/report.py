"""The table of results, each row with its target and whether that holds."""

import math
from dataclasses import dataclass

from comparison import Figures


@dataclass
class Row:
    label: str
    unit: str
    ours: float
    kafka: float = math.nan
    target: str = ""
    # What `ours` must reach, if it is a rate, or else stay under.
    bound: float = math.nan

    @property
    def is_rate(self) -> bool:
        return self.unit == "MB/s"

    @property
    def advantage(self) -> float:
        """How many times better than Kafka."""
        return self.ours / self.kafka if self.is_rate else self.kafka / self.ours

    @property
    def verdict(self) -> str:
        if math.isnan(self.bound) or math.isnan(self.ours):
            return ""
        return "yes" if (self.ours >= self.bound if self.is_rate else self.ours <= self.bound) else "**no**"


class Known(Figures):
    """What was not measured is not a number, and so is all that follows from it."""

    def __missing__(self, key: str) -> float:
        return math.nan


def compared(limits: Figures, raftline: Figures, kafka: Figures, many_partitions: int) -> list[Row]:
    ours, theirs, disk = Known(raftline), Known(kafka), Known(limits)["disk"] / 3

    def row(label: str, unit: str, key: str, target: str = "", share: float = math.nan) -> Row:
        return Row(label, unit, ours[key], theirs[key], target, share * theirs[key])

    def against(label: str, unit: str, key: str, target: str, bound: float) -> Row:
        return Row(label, unit, ours[key], theirs[key], target, bound)

    def own_client(label: str, key: str, peer: str) -> Row:
        return against(f"Own client over gRPC: {label}", "MB/s", key, "80% of ours above", 0.8 * ours[peer])

    unsynced, many = theirs["bulk_no_fsync"], f"{many_partitions:,} partitions created and written"
    return [
        against("Bulk write, fsync", "MB/s", "bulk_fsync", "70% of the disk", 0.7 * disk),
        Row(
            "Bulk write, fsync against Kafka without", "MB/s", ours["bulk_fsync"], unsynced, "Above", unsynced
        ),
        row("Bulk write, no fsync", "MB/s", "bulk_no_fsync", "3 times", 3),
        against("Bulk write, no fsync: CPU", "s/GB", "bulk_no_fsync_cpu", "A fixed cost", 4),
        against(
            "Wide write, fsync", "MB/s", "wide_fsync", "5 times Kafka without", 5 * theirs["wide_no_fsync"]
        ),
        row("Wide write, no fsync", "MB/s", "wide_no_fsync"),
        row("Single record, fsync: p50", "ms", "single_fsync_p50", "Half", 1 / 2),
        row("Single record, fsync: p99", "ms", "single_fsync_p99", "Half", 1 / 2),
        row("Single record, no fsync: p50", "ms", "single_no_fsync_p50", "A third", 1 / 3),
        row("Single record, no fsync: p99", "ms", "single_no_fsync_p99"),
        row("Reading a backlog", "MB/s", "read", "As fast", 1),
        row("Reading a backlog: CPU", "s/GB", "read_cpu", "Two thirds", 2 / 3),
        row("ProducerPerformance, fsync", "MB/s", "java_fsync"),
        row("ProducerPerformance, no fsync", "MB/s", "java_no_fsync"),
        row("ConsumerPerformance", "MB/s", "java_read"),
        row("A transaction, fsync: p50", "ms", "commit_p50"),
        row("A transaction, fsync: p99", "ms", "commit_p99"),
        row("Pause after kill -9 of a leader", "s", "leader_killed", "A twentieth", 1 / 20),
        row("Pause after a leader freezes", "s", "leader_frozen", "Half", 1 / 2),
        row("Controller killed, to a new topic's write", "s", "controller_killed", "A third", 1 / 3),
        row("Cold start to the first write", "s", "start", "A twentieth", 1 / 20),
        row("Idle memory of six nodes", "MB", "idle_memory", "A fifteenth", 1 / 15),
        row(many, "s", "many_time", "A twentieth", 1 / 20),
        row(f"{many}: memory", "MB", "many_memory", "A tenth", 1 / 10),
        own_client("bulk write, fsync", "grpc_fsync", "bulk_fsync"),
        own_client("bulk write, no fsync", "grpc_no_fsync", "bulk_no_fsync"),
        own_client("reading a backlog", "grpc_read", "read"),
    ]


def number(value: float) -> str:
    """Three significant digits, or all before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def amount(value: float, unit: str) -> str:
    return "" if math.isnan(value) else f"{number(value)} {unit}"


def table(rows: list[Row]) -> str:
    def target(row: Row) -> str:
        bound = amount(row.bound, row.unit)
        return ": ".join(filter(None, [row.target, bound]))

    return markdown(
        {
            "Measure": [row.label for row in rows],
            "Kafka": [amount(row.kafka, row.unit) for row in rows],
            "raftline": [amount(row.ours, row.unit) for row in rows],
            "Target": [target(row) for row in rows],
            "Holds": [row.verdict for row in rows],
        }
    )


def markdown(columns: dict[str, list[str]]) -> str:
    """Leaves out the columns that are empty."""
    kept = [[name, "---", *cells] for name, cells in columns.items() if any(cells)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in kept]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*padded, strict=True))


def describe_limits(limits: Figures) -> str:
    return (
        f"The disk writes {number(limits['disk'])} MB/s, which is {number(limits['disk'] / 3)} MB/s in three"
        f" copies, for {number(3 * limits['disk_cpu'])} CPU s/GB. Writers that keep nothing in the page cache"
        f" reach {number(limits['disk_uncached'] / 3)} MB/s in three copies."
        f" One small sync takes {number(limits['sync_one'])} ms, and three at once"
        f" {number(limits['sync_three'])} ms. The loopback carries {number(limits['loopback'])} MB/s."
    )
