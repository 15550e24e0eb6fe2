"""An SVG bar chart of how many times better than Kafka each row is, on a logarithmic scale."""

import math
from html import escape

from table import Row, amount, number

WIDTH, LABELS, FIGURES, TOP, LINE = 960, 330, 200, 64, 22
WON, LOST, INK, FAINT = "#1a7f64", "#c2410c", "#1f2328", "#d0d7de"


def text(x: float, y: float, content: str, anchor: str = "start", weight: str = "normal") -> str:
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def chart(rows: list[Row]) -> str:
    rows = [row for row in rows if row.charted and row.ours > 0 and row.kafka > 0]
    powers = [0.0, *(math.log10(row.advantage) for row in rows)]
    # The margins leave room for the number at the end of a bar.
    low, high, bottom = min(powers) - 0.35, max(powers) + 0.35, TOP + LINE * len(rows)

    def x(ratio: float) -> float:
        return LABELS + (math.log10(ratio) - low) / (high - low) * (WIDTH - LABELS - FIGURES)

    title = "How many times better raftline is than Apache Kafka on the same machine"
    parts = [
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{bottom + 16}" fill="#fff"/>',
        text(12, 24, title, weight="bold"),
        text(WIDTH - 110, TOP - 10, "Kafka", "end", "bold"),
        text(WIDTH - 12, TOP - 10, "raftline", "end", "bold"),
    ]
    for tick in (10**power for power in range(math.ceil(low), math.floor(high) + 1)):
        parts.append(f'<path d="M{x(tick):.0f} {TOP - 4}V{bottom}" stroke="{INK if tick == 1 else FAINT}"/>')
        parts.append(text(x(tick), TOP - 10, "equal" if tick == 1 else f"{tick:g}×", "middle"))
    for index, row in enumerate(rows):
        y, won = TOP + LINE * index, row.advantage >= 1
        left, right = sorted([x(1), x(row.advantage)])
        size = f'width="{max(right - left, 1):.0f}" height="{LINE - 8}"'
        parts += [
            f'<rect x="{left:.0f}" y="{y + 3}" {size} fill="{WON if won else LOST}"/>',
            text(LABELS - 8, y + 15, row.label, "end"),
            text(right + 5, y + 15, f"{number(row.advantage)}×"),
            text(WIDTH - 110, y + 15, amount(row.kafka, row.unit), "end"),
            text(WIDTH - 12, y + 15, amount(row.ours, row.unit), "end"),
        ]
    style = f'font-family="system-ui, sans-serif" font-size="13" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 16}" role="img" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])
