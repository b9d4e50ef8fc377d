"""Parsing a schedule's `hours`: day ranges such as `Mon-Fri`, and time spans such as `9:00-18:00`."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

MINUTES_PER_DAY = 24 * 60
DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
RANGE_SEPARATOR = re.compile(r" ?- ?| to ")
_LIST_SEPARATOR = re.compile(r" ?[,;&] ?| and ")
_DASH = re.compile("[\u2010-\u2015\u2212]")
_TIME = re.compile(r"(?P<hour>\d{1,2})(?:[:.h](?P<minute>\d\d)(?::00)?|h)? ?(?:(?P<meridiem>[ap])\.?m\.?)?", re.ASCII)
_DAY_ALIASES = {"daily": "mon-sun", "weekdays": "mon-fri", "weekend": "sat-sun", "weekends": "sat-sun"}
_ALL_DAY_ALIASES = ("24h", "all day")
_CLOSED_ALIASES = ("closed", "off")

# The start and the end, in minutes from the midnight before the start. A span across midnight ends after 24:00.
type Span = tuple[int, int]
type WeeklyHours = tuple[tuple[Span, ...], ...]  # indexed by `date.weekday()`


def normalize_range_text(text: str) -> str:
    """Return `text` in lower case, with single spaces, and with a hyphen for every kind of dash."""
    return " ".join(_DASH.sub("-", unicodedata.normalize("NFKC", text)).casefold().split())


def parse_weekly_hours(hours: Mapping[str, Sequence[str]]) -> WeeklyHours:
    """Return the spans of each weekday. Raise `ValueError` if `hours` repeats a day or has no span."""
    keys_by_weekday: dict[int, str] = {}
    spans_by_weekday: dict[int, tuple[Span, ...]] = {}
    for key, texts in hours.items():
        spans = tuple(span for text in texts for span in parse_spans(text))
        for weekday in sorted(parse_weekdays(key)):
            if weekday in keys_by_weekday:
                raise ValueError(
                    f"{DAY_NAMES[weekday].capitalize()} is in both “{keys_by_weekday[weekday]}” and “{key}”; "
                    "give each day once, with all of its spans"
                )
            keys_by_weekday[weekday] = key
            spans_by_weekday[weekday] = spans
    if not any(spans_by_weekday.values()):
        raise ValueError('this schedule never opens; give at least one span, such as mon-fri: "09:00-18:00"')
    return tuple(spans_by_weekday.get(weekday, ()) for weekday in range(7))


def parse_weekdays(text: str) -> set[int]:
    """Return the weekdays in `text`, where Monday is 0. A range such as `fri-mon` wraps around the week."""
    weekdays: set[int] = set()
    for part in _LIST_SEPARATOR.split(normalize_range_text(text)):
        first_name, *last_names = RANGE_SEPARATOR.split(_DAY_ALIASES.get(part, part), maxsplit=1)
        first = _parse_weekday(first_name)
        last = _parse_weekday(last_names[0]) if last_names else first
        weekdays.update((first + offset) % 7 for offset in range((last - first) % 7 + 1))
    return weekdays


def _parse_weekday(name: str) -> int:
    prefix = name.removesuffix(".")
    for weekday, day_name in enumerate(DAY_NAMES):
        if len(prefix) >= 2 and f"{day_name}s".startswith(prefix):
            return weekday
    raise ValueError(f"“{name[:80]}” is not a day; write mon, tue, wed, thu, fri, sat, sun, or a range such as mon-fri")


def parse_spans(text: str) -> list[Span]:
    """Return the comma-separated spans in `text`, or none if it is `closed`."""
    normalized = normalize_range_text(text)
    if normalized in _CLOSED_ALIASES:
        return []
    if normalized in _ALL_DAY_ALIASES:
        return [(0, MINUTES_PER_DAY)]
    return [_parse_span(part) for part in _LIST_SEPARATOR.split(normalized)]


def _parse_span(text: str) -> Span:
    match [_TIME.fullmatch(part) for part in RANGE_SEPARATOR.split(text)]:
        case [re.Match() as start_match, re.Match() as end_match]:
            start = _parse_minutes(start_match)
            end = _parse_minutes(end_match)
        case _:
            raise ValueError(f"“{text[:80]}” is not a time span; write a start and an end, such as 09:00-18:00")
    if bool(start_match["meridiem"]) != bool(end_match["meridiem"]):
        raise ValueError(f"“{text}” has am or pm on only one time; put it on both, or use the 24-hour clock")
    if start == MINUTES_PER_DAY:
        raise ValueError(f"“{text}” starts at 24:00; start it at 00:00 on the next day")
    if start == end:
        raise ValueError(f"“{text}” starts and ends at the same time; write 00:00-24:00 for a whole day")
    if end > start:
        return start, end
    # Read on the 24-hour clock, 9-5 would be a shift of 20 hours.
    if not end_match["meridiem"] and start < 13 * 60 and not end_match["hour"].startswith("0") and end < 10 * 60:
        hour, minute = divmod(end, 60)
        raise ValueError(
            f"“{text}” is ambiguous; end it at {hour + 12}:{minute:02} for the same day, "
            f"or at {hour:02}:{minute:02} for the next morning"
        )
    return start, end + MINUTES_PER_DAY


def _parse_minutes(time_match: re.Match[str]) -> int:
    """Return the minutes from midnight to the time in `time_match`."""
    hour = int(time_match["hour"])
    minute = int(time_match["minute"] or 0)
    meridiem = time_match["meridiem"]
    if minute > 59 or hour * 60 + minute > MINUTES_PER_DAY or (meridiem and not 1 <= hour <= 12):
        raise ValueError(f"“{time_match[0]}” is not a time of day; write one from 00:00 to 24:00")
    if meridiem:
        hour = hour % 12 + (12 if meridiem == "p" else 0)
    return hour * 60 + minute
