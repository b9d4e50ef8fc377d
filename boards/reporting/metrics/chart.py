"""Stacked bars for an SVG canvas that is 100 high, and COLUMN_WIDTH wide for each column."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

COLUMN_WIDTH = 10


class BarSegment(NamedTuple):
    kind: str
    value: float
    title: str


class Bar(NamedTuple):
    kind: str
    x: int
    y: float
    height: float
    title: str


def build_stacked_bars(columns: Iterable[Iterable[BarSegment]], axis_maximum: float) -> Iterator[Bar]:
    for index, segments in enumerate(columns):
        y = 100.0
        for kind, value, title in segments:
            if value:
                height = 100 * value / axis_maximum
                y -= height
                yield Bar(kind, index * COLUMN_WIDTH + 1, round(y, 2), round(height, 2), title)


def compute_axis_maximum(max_value: float, unit: float = 1) -> float:
    """Return a round multiple of `unit` that is at least `max_value`, and whose half is also round."""
    power = 10 ** math.floor(math.log10(max_value / unit))
    return next(maximum for step in (1, 2, 3, 4, 6, 8, 10, 20) if (maximum := float(step * power * unit)) >= max_value)
