"""A table of results, each row with its target and whether that holds."""

import math
from dataclasses import dataclass


@dataclass
class Row:
    label: str
    unit: str
    ours: float
    kafka: float = math.nan
    target: str = ""
    # What `ours` must reach, if it is a rate, or else stay under.
    bound: float = math.nan
    release: float = math.nan
    # Whether it belongs in the chart, if Kafka has a figure.
    charted: bool = True

    @property
    def is_rate(self) -> bool:
        return self.unit in ("MB/s", "records/s", "% of plain")

    @property
    def is_measured(self) -> bool:
        return not all(map(math.isnan, (self.ours, self.kafka, self.release)))

    @property
    def advantage(self) -> float:
        """How many times better than Kafka."""
        return self.ours / self.kafka if self.is_rate else self.kafka / self.ours

    @property
    def verdict(self) -> str:
        if math.isnan(self.bound) or math.isnan(self.ours):
            return ""
        return "yes" if (self.ours >= self.bound if self.is_rate else self.ours <= self.bound) else "**no**"


def number(value: float) -> str:
    """Three significant digits, or all before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def amount(value: float, unit: str) -> str:
    return "" if math.isnan(value) else f"{number(value)} {unit}"


def table(rows: list[Row], release: str = "Release", peer: str = "Kafka") -> str:
    def target(row: Row) -> str:
        bound = amount(row.bound, row.unit)
        return ": ".join(filter(None, [row.target, bound]))

    return markdown(
        {
            "Measure": [row.label for row in rows],
            peer: [amount(row.kafka, row.unit) for row in rows],
            release: [amount(row.release, row.unit) for row in rows],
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
