"""What the witnesses hold over time, which must not grow."""

import os
import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from node import Node
from raftline_testing.waiting import Failure

# Each may rise by a quarter, and by this much.
SLACK = {"KiB of memory": 8 << 10, "threads": 8, "open files": 16, "files": 16}
FEWEST_SAMPLES = 12


def measure(node: Node, growing: str) -> dict[str, int]:
    """Files do not count if they are set aside, or their names start with `growing`."""
    assert node.process
    process = Path(f"/proc/{node.process.pid}")
    status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
    names = [name for at, _, names in os.walk(node.data) if "set-aside" not in at for name in names]
    files = sum(not name.startswith(growing) for name in names)
    counts = [int(status["RssAnon"]), int(status["Threads"]), len(os.listdir(process / "fd")), files]
    return dict(zip(SLACK, counts, strict=True))


class Usage:
    def __init__(self) -> None:
        self.samples: dict[tuple[str, str], list[int]] = defaultdict(list)

    def add(self, node: str, counts: dict[str, int]) -> None:
        for what, count in counts.items():
            self.samples[node, what].append(count)

    def check(self) -> list[str]:
        """Compares the medians of the first and the last third, and returns a line on each."""
        lines, grown = [], []
        for (node, what), counts in self.samples.items():
            if len(counts) >= FEWEST_SAMPLES:
                third = len(counts) // 3
                early, late = median(counts[:third]), median(counts[-third:])
                lines.append(f"{node}: {early:.0f} {what} early, {late:.0f} late, {max(counts)} at most")
                if late > 1.25 * early + SLACK[what]:
                    grown.append(lines[-1])
        if grown:
            raise Failure(f"grown: {'; '.join(grown)}")
        return lines
