"""Arithmetic on the time during which at least one of several schedules is open."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from crews.config.business_hours.holiday_sets import HolidaySet, is_holiday
from crews.config.business_hours.weekly_hours import WeeklyHours

SEARCH_HORIZON_YEARS = 50
SEARCH_HORIZON = timedelta(days=365 * SEARCH_HORIZON_YEARS)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
_BLOCK_DAY_COUNT = 64
_BLOCK_LENGTH = _BLOCK_DAY_COUNT * _DAY

type Interval = tuple[datetime, datetime]  # in UTC; it includes its start and excludes its end


@dataclass(frozen=True)
class Schedule:
    """Open whenever the wall clock in `zone` shows a time within a span that did not start on a holiday."""

    zone: ZoneInfo
    weekly_hours: WeeklyHours
    holiday_sets: tuple[HolidaySet, ...] = ()

    def iter_open_intervals(self, day_start: datetime) -> Iterator[Interval]:
        """Yield the open intervals within the UTC day that begins at `day_start`. They may overlap."""
        for start, end in self._split_at_offset_change(day_start):
            offset = self._get_utc_offset(start)
            local_date = (start + offset).date()
            for day in (local_date - _DAY, local_date, local_date + _DAY):
                midnight = datetime(day.year, day.month, day.day, tzinfo=UTC) - offset
                for start_minute, end_minute in self.weekly_hours[day.weekday()]:
                    opening = max(midnight + timedelta(minutes=start_minute), start)
                    closing = min(midnight + timedelta(minutes=end_minute), end)
                    if opening < closing and not is_holiday(day, self.holiday_sets):
                        yield opening, closing

    def _split_at_offset_change(self, day_start: datetime) -> list[Interval]:
        """Split the UTC day at `day_start` into parts with a constant offset. No zone changes twice in a day."""
        day_end = day_start + _DAY
        offset = self._get_utc_offset(day_start)
        if self._get_utc_offset(day_end) == offset:
            return [(day_start, day_end)]
        seconds_to_change = bisect_left(
            range(int(_DAY.total_seconds())),
            True,
            key=lambda seconds: self._get_utc_offset(day_start + timedelta(seconds=seconds)) != offset,
        )
        change_time = day_start + timedelta(seconds=seconds_to_change)
        return [(day_start, change_time), (change_time, day_end)]

    def _get_utc_offset(self, time: datetime) -> timedelta:
        return time.astimezone(self.zone).utcoffset() or timedelta()


class _Block:
    """The merged open intervals of `_BLOCK_DAY_COUNT` days, with cumulative durations for binary search."""

    def __init__(self, intervals: Iterable[Interval]) -> None:
        self.starts: list[datetime] = []
        self.ends: list[datetime] = []
        for start, end in sorted(intervals):
            if self.ends and start <= self.ends[-1]:
                self.ends[-1] = max(self.ends[-1], end)
            else:
                self.starts.append(start)
                self.ends.append(end)
        self._open_time_before = [timedelta()]  # each interval, and then the end of the block
        for start, end in zip(self.starts, self.ends, strict=True):
            self._open_time_before.append(self._open_time_before[-1] + (end - start))
        self.open_time = self._open_time_before[-1]

    def measure_open_time(self, until: datetime) -> timedelta:
        """Return the open time from the start of the block to `until`."""
        index = bisect_right(self.ends, until)
        if index < len(self.starts) and self.starts[index] < until:
            return self._open_time_before[index] + (until - self.starts[index])
        return self._open_time_before[index]

    def find_time_after(self, open_time: timedelta) -> datetime:
        """Return the earliest time by which the positive `open_time` has elapsed in the block."""
        index = bisect_left(self._open_time_before, open_time) - 1
        return self.starts[index] + (open_time - self._open_time_before[index])


class BusinessCalendar:
    """The union of `schedules`. With no schedule, it is always open.

    Arguments are aware datetimes in any zone, and results are in UTC. A search ends after `SEARCH_HORIZON`.
    """

    def __init__(self, schedules: Iterable[Schedule] = ()) -> None:
        self._schedules = tuple(schedules)
        self._blocks: dict[int, _Block] = {}

    def is_open(self, time: datetime) -> bool:
        if not self._schedules:
            return True
        block = self._get_block(_get_block_index(time))
        return bisect_right(block.starts, time) > bisect_right(block.ends, time)

    def find_next_opening(self, time: datetime) -> datetime | None:
        """Return the first open instant at or after `time`, or None if there is none within the horizon."""
        if self.is_open(time):
            return time.astimezone(UTC)
        for block in self._iter_blocks(time):
            if (index := bisect_right(block.starts, time)) < len(block.starts):
                return block.starts[index]
        return None

    def add_business_seconds(self, start: datetime, seconds: float) -> datetime:
        """Return the earliest time by which `seconds` of open time have elapsed since `start`, or the horizon."""
        start = start.astimezone(UTC)
        remaining = timedelta(seconds=seconds)
        if not self._schedules or not remaining:
            return start + remaining
        remaining += self._get_block(_get_block_index(start)).measure_open_time(start)
        for block in self._iter_blocks(start):
            if remaining <= block.open_time:
                return block.find_time_after(remaining)
            remaining -= block.open_time
        return start + SEARCH_HORIZON

    def count_business_seconds(self, start: datetime, end: datetime) -> float:
        """Return the seconds of open time from `start` to `end`, or 0 if `end` is not later."""
        elapsed = max(end.astimezone(UTC) - start.astimezone(UTC), timedelta())
        if not self._schedules or not elapsed:
            return elapsed.total_seconds()
        blocks = [self._get_block(index) for index in range(_get_block_index(start), _get_block_index(end) + 1)]
        until_end = sum((block.open_time for block in blocks[:-1]), blocks[-1].measure_open_time(end))
        return (until_end - blocks[0].measure_open_time(start)).total_seconds()

    def _iter_blocks(self, start: datetime) -> Iterator[_Block]:
        return map(self._get_block, range(_get_block_index(start), _get_block_index(start + SEARCH_HORIZON)))

    def _get_block(self, index: int) -> _Block:
        if index not in self._blocks:
            day_starts = [_EPOCH + index * _BLOCK_LENGTH + number * _DAY for number in range(_BLOCK_DAY_COUNT)]
            self._blocks[index] = _Block(
                interval
                for schedule in self._schedules
                for day_start in day_starts
                for interval in schedule.iter_open_intervals(day_start)
            )
        return self._blocks[index]


def _get_block_index(time: datetime) -> int:
    return (time - _EPOCH) // _BLOCK_LENGTH


@lru_cache(maxsize=256)
def get_shared_calendar(schedules: frozenset[Schedule]) -> BusinessCalendar:
    """Return one calendar for all crew versions that have `schedules`, so that its blocks are computed once."""
    return BusinessCalendar(schedules)
