"""95% confidence intervals, and the comparison of two of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median, stdev

from boards.evaluations.choices import Verdict

MIN_SAMPLE_SIZE = 30  # on each side. Below this the normal approximations can't be trusted.
_MIN_RELATIVE_DIFFERENCE = 0.01  # of the larger value. Costs that hardly vary would otherwise differ by a token.
_Z_SCORE = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, slots=True)
class IntervalEstimate:
    count: int
    value: float | None = None
    low: float | None = None
    high: float | None = None


def estimate_proportion(hits: Sequence[float]) -> IntervalEstimate:
    """Return the proportion of `hits`, each 0 or 1, with its Wilson score interval."""
    if not (sample_size := len(hits)):
        return IntervalEstimate(0)
    proportion = fmean(hits)
    spread = _Z_SCORE**2 / sample_size
    center = (proportion + spread / 2) / (1 + spread)
    half_width = math.sqrt(spread * proportion * (1 - proportion) + spread**2 / 4) / (1 + spread)
    return IntervalEstimate(sample_size, proportion, max(center - half_width, 0.0), min(center + half_width, 1.0))


def estimate_mean(values: Sequence[float]) -> IntervalEstimate:
    if (sample_size := len(values)) < MIN_SAMPLE_SIZE:
        return IntervalEstimate(sample_size, fmean(values) if values else None)
    mean = fmean(values)
    half_width = _Z_SCORE * stdev(values) / math.sqrt(sample_size)
    return IntervalEstimate(sample_size, mean, max(mean - half_width, 0.0), mean + half_width)


def estimate_median(values: Sequence[float]) -> IntervalEstimate:
    """Return the median of `values`, with a distribution-free interval between two order statistics."""
    if (sample_size := len(values)) < MIN_SAMPLE_SIZE:
        return IntervalEstimate(sample_size, median(values) if values else None)
    ordered = sorted(values)
    rank = math.floor((sample_size + 1 - _Z_SCORE * math.sqrt(sample_size)) / 2)
    return IntervalEstimate(sample_size, median(ordered), ordered[rank - 1], ordered[sample_size - rank])


def compare_estimates(baseline: IntervalEstimate, candidate: IntervalEstimate, more_is_better: bool) -> Verdict:
    """Compare `candidate` with `baseline` by the interval of their difference, using Newcombe's method."""
    if min(baseline.count, candidate.count) < MIN_SAMPLE_SIZE:
        return Verdict.TOO_FEW
    lower, upper = sorted((baseline, candidate), key=lambda estimate: estimate.value or 0)
    low, high = lower.value or 0, upper.value or 0
    if high - low <= max(math.hypot((lower.high or 0) - low, high - (upper.low or 0)), _MIN_RELATIVE_DIFFERENCE * high):
        return Verdict.NO_CLEAR_DIFFERENCE
    return Verdict.BETTER if (upper is candidate) == more_is_better else Verdict.WORSE
