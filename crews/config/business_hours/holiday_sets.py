"""A schedule's `holidays`: the public holidays of regions, and listed dates."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from crews.common.names import format_suggestion
from crews.config.business_hours.weekly_hours import normalize_range_text

_DATE = r"(\d{4})-(\d\d?)-(\d\d?)"
_DATE_RANGE = re.compile(rf"{_DATE}(?: ?(?:-|to|/|\.\.) ?{_DATE})?", re.ASCII)
_REGION = re.compile(r"([a-z]{2,3})(?:[-_/](\w[\w ]{0,40}))?")


@dataclass(frozen=True)
class Region:
    country: str
    subdivision: str | None = None


@dataclass(frozen=True)
class DateRange:
    first: date
    last: date


type HolidaySet = Region | DateRange


def parse_holiday_set(text: str) -> HolidaySet:
    """Parse `text` as a region, a date or a range of dates. `validate_region` checks that a region exists."""
    normalized = normalize_range_text(text)
    if region_match := _REGION.fullmatch(normalized):
        return Region(region_match[1].upper(), region_match[2] and region_match[2].upper())
    if not (range_match := _DATE_RANGE.fullmatch(normalized)):
        raise ValueError(
            f"“{text[:80]}” is not a country code such as DE, a subdivision such as DE-BY, a date such as 2027-12-24, "
            "or a range such as 2027-12-24 to 2027-12-31"
        )
    numbers = [int(number) for number in range_match.groups() if number]
    try:
        date_range = DateRange(date(*numbers[:3]), date(*numbers[-3:]))
    except ValueError as error:
        raise ValueError(f"“{text}” is not a valid date: {error}") from None
    if date_range.last < date_range.first:
        raise ValueError(f"“{text}” ends before it starts")
    return date_range


def validate_region(region: Region) -> None:
    """Raise `ValueError` unless the public holidays of `region` are known."""
    import holidays
    from holidays.registry import EntityLoader

    countries = list(EntityLoader.get_country_codes())
    if region.country not in countries:
        hint = format_suggestion(region.country, countries) or "; write an ISO 3166 code, such as DE or US"
        raise ValueError(f"there is no country “{region.country}”{hint}")
    subdivisions = holidays.country_holidays(region.country).subdivisions
    if region.subdivision and region.subdivision not in map(str.upper, subdivisions):
        hint = f"its subdivisions are {', '.join(subdivisions)}" if subdivisions else f"write only {region.country}"
        raise ValueError(f"{region.country} has no subdivision “{region.subdivision}”; {hint}")


def is_holiday(day: date, holiday_sets: Iterable[HolidaySet]) -> bool:
    return any(
        day in _load_public_holidays(item, day.year) if isinstance(item, Region) else item.first <= day <= item.last
        for item in holiday_sets
    )


@lru_cache(maxsize=4096)
def _load_public_holidays(region: Region, year: int) -> frozenset[date]:
    import holidays

    subdivisions = {code.upper(): code for code in holidays.country_holidays(region.country).subdivisions}
    subdivision = subdivisions.get(region.subdivision or "")
    return frozenset(holidays.country_holidays(region.country, subdivision, years=year))
