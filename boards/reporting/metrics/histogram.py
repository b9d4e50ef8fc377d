"""Additive histograms for percentiles. Buckets are 4% wide, and each is represented by the mean of its values."""

import math
from collections.abc import Mapping

BUCKET_GROWTH_FACTOR = 1.04


def assign_histogram_buckets(duration_ms: int | None, steps: int | None, cost: int | None) -> dict[str, int]:
    """Return a request's values by bucket key: a prefix (`t` took, `s` steps, `c` cost) and the bucket's index."""
    values = (("t", duration_ms), ("s", steps), ("c", cost))
    return {
        f"{prefix}{int(math.log(value + 1, BUCKET_GROWTH_FACTOR))}": value
        for prefix, value in values
        if value is not None
    }


def compute_histogram_percentile(
    measure: str, rank: int, bucket_counts: Mapping[str, int], bucket_sums: Mapping[str, int]
) -> float | None:
    """Return the nearest-rank percentile `rank` of `measure` (`took`, `steps` or `cost`), or None with no values."""
    ordered = sorted((int(key[1:]), key, count) for key, count in bucket_counts.items() if key[0] == measure[0])
    remaining_count = -(-sum(count for _, _, count in ordered) * rank // 100)
    for _, key, count in ordered:
        remaining_count -= count
        if remaining_count <= 0:
            return bucket_sums.get(key, 0) / count
    return None
