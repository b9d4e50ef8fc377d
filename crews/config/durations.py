"""Parsing and formatting durations such as `90s`, `4h`, `7 days` and `1h 30m`."""

import re

_UNIT_ALIASES = {
    0.001: "ms",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
SECONDS_PER_UNIT = {name: float(seconds) for seconds, names in _UNIT_ALIASES.items() for name in names.split()}
AMOUNT_AND_UNIT = rf"(\d{{1,12}}(?:\.\d{{1,12}})?) *({'|'.join(sorted(SECONDS_PER_UNIT, key=len, reverse=True))})"
_DURATION_COMPONENT = re.compile(AMOUNT_AND_UNIT, re.IGNORECASE | re.ASCII)
_FULL_DURATION = re.compile(rf"(?:{AMOUNT_AND_UNIT} *){{1,5}}", re.IGNORECASE | re.ASCII)


def parse_duration(text: str) -> float | None:
    """Return the seconds in `text`, or None if it is not a duration with a unit."""
    if not _FULL_DURATION.fullmatch(text.strip()):
        return None
    return sum(float(amount) * SECONDS_PER_UNIT[unit.casefold()] for amount, unit in _DURATION_COMPONENT.findall(text))


def format_duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1):g} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
