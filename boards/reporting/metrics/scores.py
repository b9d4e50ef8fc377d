"""A crew's performance scores, over its finished requests and its overdue or waiting ones."""

from collections.abc import Callable

from boards.reporting.metrics.totals import Counts, Totals


class PerformanceScores:
    """Returns the worse of each metric's values with and without the open requests.

    So an open request neither hides a bad outcome nor dilutes those of the finished requests.
    """

    def __init__(self, finished: Totals, unfinished: Totals) -> None:
        self._finished = finished
        self._combined = Totals()
        self._combined.add_totals(finished)
        self._combined.add_totals(unfinished)

    @property
    def unaided_rate(self) -> float | None:
        return self._combined.counts.compute_ratio("unaided", "request")

    @property
    def sla_attainment(self) -> float | None:
        return self._combined.counts.compute_ratio("on_time", "on_time", "late")

    @property
    def satisfaction(self) -> float | None:
        return min(self._evaluate_metric(_compute_mean_rating), default=None)

    @property
    def time_counts(self) -> Counts:
        """The counts with the longer mean resolution time. They have none until a request has been resolved."""
        finished, combined = self._finished.counts, self._combined.counts
        if not finished["resolved"]:
            return finished
        return max(finished, combined, key=lambda counts: counts["took"] / counts["resolved"])

    def compute_failure_rate(self, numerator: str, denominator: str) -> float | None:
        """Return the ratio of the counts `numerator` and `denominator`, for a metric where lower is better."""
        return max(self._evaluate_metric(lambda counts: counts.compute_ratio(numerator, denominator)), default=None)

    def compute_percentile(self, measure: str, rank: int, unit: float = 1) -> float | None:
        """Return None until a finished request has `measure`, since an open request's value is only a lower bound."""
        finished = self._finished.compute_percentile(measure, rank, unit)
        return None if finished is None else max(finished, self._combined.compute_percentile(measure, rank, unit) or 0)

    def _evaluate_metric(self, compute_metric: Callable[[Counts], float | None]) -> list[float]:
        return [
            value for totals in (self._finished, self._combined) if (value := compute_metric(totals.counts)) is not None
        ]


def _compute_mean_rating(counts: Counts) -> float | None:
    star_count = sum(stars * counts[f"rating:{stars}"] for stars in range(1, 6))
    return star_count / counts["rated"] if counts["rated"] else None
