"""Parsing business hours, and the calendar's arithmetic against a minute-by-minute count."""

import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from crews.common.exceptions import InvalidInputError
from crews.config.business_hours.weekly_hours import parse_spans, parse_weekdays
from crews.config.crew_config import CrewConfig
from crews.config.document import parse_yaml_document
from crews.config.validation.crew import validate_crew_document

MINUTE = timedelta(minutes=1)
DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
# A day on which each zone changes its offset: at night, at midnight, by half an hour, and by a whole day.
OFFSET_CHANGES = [
    ("Europe/Berlin", date(2027, 3, 28)),
    ("Europe/Berlin", date(2027, 10, 31)),
    ("America/Chicago", date(2027, 3, 14)),
    ("America/Chicago", date(2027, 11, 7)),
    ("America/Santiago", date(2025, 4, 6)),
    ("America/Santiago", date(2025, 9, 7)),
    ("Australia/Lord_Howe", date(2027, 4, 4)),
    ("Pacific/Apia", date(2011, 12, 30)),
]


def build_calendar(*schedules):
    entries = "".join(f"  s{index}: {schedule}\n" for index, schedule in enumerate(schedules))
    text = f"crew: desk\nagents: {{billing: {{handles: Bills.}}}}\nbusiness_hours:\n{entries}"
    spec = validate_crew_document(parse_yaml_document(text.encode()))
    return CrewConfig(spec).get_calendar(spec.business_hours)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mon-Fri", {0, 1, 2, 3, 4}),
        ("Monday \u2013 Wednesday", {0, 1, 2}),
        ("fri-mon", {4, 5, 6, 0}),
        ("sun to tues", {6, 0, 1}),
        ("mon, wed-thurs", {0, 2, 3}),
        ("Weekends", {5, 6}),
    ],
)
def test_day_range_is_parsed(text, expected):
    assert parse_weekdays(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9:00-18:00", [(540, 1080)]),
        ("09:00 \u2013 24:00", [(540, 1440)]),
        ("22:00-06:00", [(1320, 1800)]),
        ("22:00-6:00", [(1320, 1800)]),
        ("10:00-02:00", [(600, 1560)]),
        ("9-12, 13.30-17h", [(540, 720), (810, 1020)]),
        ("9am to 5:30 PM", [(540, 1050)]),
        ("12pm-12am", [(720, 1440)]),
        ("24h", [(0, 1440)]),
        ("Closed", []),
    ],
)
def test_time_span_is_parsed(text, expected):
    assert parse_spans(text) == expected


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ("hours: {}", "never opens"),
        ("hours: {mon-fri: closed, sat: false, sun: }", "never opens"),
        ("hours: {mon: 9-17}, holidays: 2020-01-01 to 2999-01-01", "never opens"),
        ("hours: {mon: 9:00}", "“9:00” is not a time span"),
        ("hours: {mon: [540, 1080]}", "how YAML 1.1 reads an unquoted 9:00"),
        ("hours: {mon: 9-5}", "end it at 17:00 for the same day, or at 05:00"),
        ("hours: {mon: 1-5pm}", "am or pm on only one time"),
        ("hours: {mon: 09:00-09:00}", "00:00-24:00"),
        ("hours: {mon: 09:00-24:30}", "“24:30” is not a time of day"),
        ("hours: {mon: 24:00-06:00}", "starts at 24:00"),
        ("hours: {mon-fry: 9-17}", "“fry” is not a day"),
        ("hours: {mon-fri: 9-17, Friday: 9-12}", "Friday is in both “mon-fri” and “Friday”"),
        ("hours: {mon: 9-17}, holidays: XX", "no country “XX”"),
        ("hours: {mon: 9-17}, holidays: DE-XX", "its subdivisions are BB, BE"),
        ("hours: {mon: 9-17}, holidays: Germany", "not a country code"),
        ("hours: {mon: 9-17}, holidays: false", 'quote "NO" for Norway'),
        ("hours: {mon: 9-17}, holidays: [2027-02-30]", "not a valid date"),
    ],
)
def test_invalid_schedule_is_rejected_with_its_cause(settings, expected_error):
    with pytest.raises(InvalidInputError, match=expected_error):
        build_calendar(f"{{zone: UTC, {settings}}}")


@pytest.mark.parametrize(("zone", "expected_hint"), [("new york", "America/New_York"), ("../etc", "an IANA name")])
def test_unknown_zone_is_rejected_with_a_hint(zone, expected_hint):
    with pytest.raises(InvalidInputError, match=expected_hint):
        build_calendar(f"{{zone: {zone}, hours: {{mon: 9-17}}}}")


@pytest.mark.parametrize(
    ("holidays", "expected_day"),
    [
        ("[]", 1),
        ("DE", 4),
        ("NO", 4),
        ("[de, 2027-01-04]", 5),
        ("[DE-BY, 2027-01-04 to 2027-01-05]", 7),
    ],
)
def test_holidays_postpone_the_next_opening(holidays, expected_day):
    calendar = build_calendar(f"{{zone: Europe/Berlin, hours: {{Mon-Fri: 9:00-18:00}}, holidays: {holidays}}}")
    opening = calendar.find_next_opening(datetime(2027, 1, 1, tzinfo=UTC))
    assert opening == datetime(2027, 1, expected_day, 8, tzinfo=UTC)


def test_year_of_business_time_is_added_exactly():
    calendar = build_calendar("{zone: Europe/Berlin, hours: {mon-fri: 09:00-17:00}}")
    monday = datetime(2027, 1, 4, 9, 30, 0, 123456, ZoneInfo("Europe/Berlin"))
    deadline = calendar.add_business_seconds(monday, 365 * 86400)
    assert deadline == monday + timedelta(weeks=365 * 24 / 40)
    assert calendar.count_business_seconds(monday, deadline) == 365 * 86400


class RandomSchedule:
    """A schedule that decides whether it is open from the wall clock alone."""

    def __init__(self, generator, zone, near_date):
        self.zone = ZoneInfo(zone)
        self.holidays = [near_date + timedelta(days=generator.randint(-3, 3)) for _ in range(generator.randint(0, 2))]
        minutes = [*range(0, 240, 30), *generator.sample(range(240, 1440), 8)]  # offsets change before 04:00
        self.spans = {
            weekday: [generator.sample(minutes, 2) for _ in range(generator.randint(1, 3))]
            for weekday in generator.sample(range(7), generator.randint(3, 7))
        }

    def format_yaml(self):
        hours = {
            DAYS[weekday]: ["-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in span) for span in spans]
            for weekday, spans in self.spans.items()
        }
        return str({"zone": self.zone.key, "hours": hours, "holidays": [str(day) for day in self.holidays]})

    def list_spans(self, day):
        return [] if day in self.holidays else self.spans.get(day.weekday(), [])

    def is_open(self, time):
        local_time = time.astimezone(self.zone)
        minute = local_time.hour * 60 + local_time.minute
        today = local_time.date()
        if any(start <= minute and (minute < end or end < start) for start, end in self.list_spans(today)):
            return True
        return any(minute < end < start for start, end in self.list_spans(today - timedelta(days=1)))


@pytest.mark.parametrize("seed", range(16))
def test_calendar_matches_a_minute_by_minute_count(seed):
    generator = random.Random(seed)
    zone, change_date = OFFSET_CHANGES[seed % len(OFFSET_CHANGES)]
    zones = [zone, *generator.sample(["Asia/Kathmandu", "Pacific/Kiritimati", "US/Hawaii"], generator.randint(0, 2))]
    schedules = [RandomSchedule(generator, name, change_date) for name in zones]
    calendar = build_calendar(*(schedule.format_yaml() for schedule in schedules))
    first_time = datetime.combine(change_date - timedelta(days=4), datetime.min.time(), UTC)
    times = [first_time + index * MINUTE for index in range(9 * 1440)]
    open_times = [time for time in times if any(schedule.is_open(time) for schedule in schedules)]

    assert [time for time in times if calendar.is_open(time)] == open_times
    for _ in range(30):
        start = generator.choice([time for time in times[::30] if time <= open_times[-1]])
        later_open_times = [time for time in open_times if time >= start]
        minute_count = generator.randint(1, len(later_open_times))
        end = start + generator.randint(0, (times[-1] - start) // MINUTE) * MINUTE
        local_start = start.astimezone(ZoneInfo(zone))
        assert calendar.find_next_opening(local_start) == later_open_times[0]
        assert calendar.add_business_seconds(local_start, minute_count * 60) == (
            later_open_times[minute_count - 1] + MINUTE
        )
        assert calendar.count_business_seconds(local_start, end) == 60 * sum(time < end for time in later_open_times)
