"""The `business_hours` section of a crew file."""

from functools import cached_property
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from crews.config.business_hours.calendar import Schedule
from crews.config.business_hours.holiday_sets import parse_holiday_set
from crews.config.business_hours.weekly_hours import MINUTES_PER_DAY, parse_spans, parse_weekdays, parse_weekly_hours
from crews.config.schema.fields import Section, build_validator


def _coerce_span_list(value: Any) -> list[Any]:
    """Return `value` as a list. A YAML 1.1 parser reads a bare `off` as false, and a bare `9:00` as 540."""
    if value is None or value is False:
        return []
    items = value if isinstance(value, list) else [value]
    for item in items:
        if type(item) is int and 60 <= item <= MINUTES_PER_DAY:
            raise ValueError(
                f"{item} is not a time span, but is how YAML 1.1 reads an unquoted {item // 60}:{item % 60:02}; "
                'write a start and an end in quotes, such as "09:00-18:00"'
            )
    return items


def _coerce_holiday_list(value: Any) -> list[Any]:
    items = value if isinstance(value, list) else value.split(",") if isinstance(value, str) else [value]
    if any(item is False for item in items):
        raise ValueError('false is not a country; quote "NO" for Norway, or leave `holidays` out for none')
    return items


_LIST_SCHEMA = Field(json_schema_extra={"x-kind": "list of text, or one text"})

Weekdays = Annotated[str, build_validator(parse_weekdays)]
SpanList = Annotated[
    list[Annotated[str, build_validator(parse_spans)]],
    Field(max_length=48),
    BeforeValidator(_coerce_span_list, json_schema_input_type=list[str] | str | None),
    _LIST_SCHEMA,
]
HolidayList = Annotated[
    list[Annotated[str, build_validator(parse_holiday_set)]],
    Field(max_length=1000),
    BeforeValidator(_coerce_holiday_list, json_schema_input_type=list[str] | str),
    _LIST_SCHEMA,
]


class BusinessHoursSpec(Section):
    zone: str
    """The IANA time zone of the hours and the holidays, such as `Europe/Berlin`."""
    hours: Annotated[dict[Weekdays, SpanList], build_validator(parse_weekly_hours)]
    """The open spans, such as `09:00-18:00`, of each day or range of days, such as `mon-fri`.

    A span that ends before it starts continues into the next day.
    """
    holidays: HolidayList = []
    """The days on which no span starts: a country (`DE`), a subdivision (`DE-BY`), or dates (`2027-12-24`)."""

    @cached_property
    def schedule(self) -> Schedule:
        holiday_sets = tuple(map(parse_holiday_set, self.holidays))
        return Schedule(ZoneInfo(self.zone), parse_weekly_hours(self.hours), holiday_sets)
