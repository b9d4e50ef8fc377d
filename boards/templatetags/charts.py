"""The template tag for the dashboard's charts. It builds the SVG in Python, because a template loop is too slow."""

from collections.abc import Callable
from datetime import datetime
from html import escape
from typing import Any
from zoneinfo import ZoneInfo

from django import template
from django.utils.safestring import mark_safe

from boards.reporting.metrics.chart import COLUMN_WIDTH, BarSegment, build_stacked_bars, compute_axis_maximum
from boards.reporting.metrics.periods import Period
from boards.reporting.metrics.serializers import Metrics
from boards.templatetags.formats import duration, money, number

register = template.Library()

_SERIES_LABELS = {"unaided": "without a person", "assisted": "with a person", "unresolved": "failed or cancelled"}
_VALUE_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "outcomes": lambda count: number(round(count)),
    "time_split": duration,
    "cost": money,
}


@register.inclusion_tag("reporting/metrics/partials.html#chart")
def chart(metrics: Metrics, period: Period, measure: str, label: str) -> dict[str, Any]:
    """Build the context of a stacked bar chart of `measure`, which is a field of the points in `metrics.series`."""
    series = metrics.series
    format_value = _VALUE_FORMATTERS[measure]
    columns = []
    for point in series:
        value = getattr(point, measure)
        interval_label = _format_interval_label(point.start, period)
        parts = [("cost", value)] if measure == "cost" else value or ()
        columns.append(
            [
                BarSegment(kind, amount, f"{interval_label}, {_SERIES_LABELS.get(kind, kind)}: {format_value(amount)}")
                for kind, amount in parts
                if amount
            ]
        )
    max_total = max(sum(segment.value for segment in column) for column in columns)
    if not max_total:
        return {}
    axis_maximum = compute_axis_maximum(max_total, _choose_axis_unit(measure, max_total))
    bars = (
        f'<rect class="{kind}" x="{x}" y="{y}" width="{COLUMN_WIDTH - 2}" height="{height}">'
        f"<title>{escape(title)}</title></rect>"
        for kind, x, y, height, title in build_stacked_bars(columns, axis_maximum)
    )
    return {
        "label": label,
        "width": str(len(series) * COLUMN_WIDTH),
        "bars": mark_safe("".join(bars)),
        "y_labels": [
            format_value(axis_maximum),
            "" if measure == "outcomes" and axis_maximum % 2 else format_value(axis_maximum / 2),
        ],
        "x_labels": [_format_interval_label(point.start, period) for point in (series[0], series[-1])],
    }


def _format_interval_label(start: datetime, period: Period) -> str:
    if period.period == "24h":
        return f"{start.astimezone(ZoneInfo(period.zone or 'UTC')):%H:%M}"
    return f"{period.to_local_date(start):%d %b}".removeprefix("0")


def _choose_axis_unit(measure: str, max_total: float) -> int:
    """Return the unit that the axis is rounded to: a day, an hour or a minute in seconds for durations, otherwise 1."""
    return next((unit for unit in (86400, 3600, 60) if max_total >= unit), 1) if measure == "time_split" else 1
