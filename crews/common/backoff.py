"""The delay before a retry."""

import random
from datetime import timedelta

_MAX_BACKOFF_SECONDS = 15.0
_MAX_RETRY_AFTER_SECONDS = 3600.0


def compute_backoff(attempt_count: int, retry_after: float | None = None) -> timedelta:
    """Return the delay after `attempt_count` failures, which doubles from about half a second, with jitter.

    If the server sent `retry_after`, the delay is that many seconds, up to an hour, plus jitter.
    """
    delay = min(0.25 * 2 ** min(attempt_count, 10), _MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
    return timedelta(
        seconds=delay if retry_after is None else min(retry_after, _MAX_RETRY_AFTER_SECONDS) + min(delay, 1) / 2
    )
