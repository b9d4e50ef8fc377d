"""The one clock that decides every day, deadline and window: the database's.

Processes on different machines share PostgreSQL, so each measures its offset from that server's clock. SQLite is used
from one machine, whose own clock serves.
"""

import time
from datetime import UTC, datetime
from typing import Any

from django.db import connection
from django.utils import timezone

_RESYNC_SECONDS = 10.0


class _DatabaseClock:
    def __init__(self) -> None:
        self.offset: float | None = None  # added to time.monotonic(), it gives the database's Unix time
        self.next_sync_time = 0.0

    def measure_offset(self) -> None:
        connection.ensure_connection()
        start_time = time.monotonic()
        with connection.wrap_database_errors:
            database_time = connection.connection.execute("SELECT clock_timestamp()").fetchone()[0].timestamp()
        end_time = time.monotonic()
        # The query ran between the two readings. An offset that fits that is kept, so a slow query changes nothing.
        offset = time.time() - time.monotonic() if self.offset is None else self.offset
        self.offset = min(max(offset, database_time - end_time), database_time - start_time)
        self.next_sync_time = end_time + _RESYNC_SECONDS


_clock = _DatabaseClock()


def get_current_time() -> datetime:
    """Return the time by the database's clock. It makes no query, so any thread or coroutine may call it."""
    if _clock.offset is None:
        return timezone.now()
    return datetime.fromtimestamp(time.monotonic() + _clock.offset, UTC)


def synchronize_clock(**_: Any) -> None:
    """Measure the offset again if the last measurement is old. It also receives the signal `connection_created`."""
    if connection.vendor == "postgresql" and time.monotonic() >= _clock.next_sync_time:
        _clock.measure_offset()
