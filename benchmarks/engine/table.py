"""Formats results as Markdown."""

from collections.abc import Sequence
from statistics import median

Row = Sequence[str]


def format_number(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def format_spread(values: Sequence[float]) -> str:
    """Format the median of `values`, followed by their range in parentheses."""
    return f"{format_number(median(values))} ({format_number(min(values))}–{format_number(max(values))})"


def format_ratio(values: Sequence[float], baseline: Sequence[float]) -> str:
    return f"{median(values) / median(baseline):.2f}×"


def format_table(rows: Sequence[Row]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body])
