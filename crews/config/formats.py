"""The values of JSON Schema's `format` that are enforced."""

import re
from collections.abc import Callable
from datetime import date, time
from ipaddress import IPv4Address, IPv6Address
from typing import Any

_LABEL = r"[^\W_](?:(?:[^\W_]|-){0,61}[^\W_])?"
_HOSTNAME = rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*\.?"
_EMAIL = rf"[\w.!#$%&'*+/=?^`{{|}}~-]{{1,64}}@{_HOSTNAME}"
_URI_CHARACTERS = r"""[^\s<>"\\^`{|}\x00-\x1f\x7f]*"""
_URI = rf"[A-Za-z][A-Za-z0-9+.-]*:{_URI_CHARACTERS}"
_DURATION = r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)"

FormatCheck = Callable[[Any], object]  # returns a false value, or raises ValueError, for an invalid value


def _is_date(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text) and date.fromisoformat(text))


def _is_time(text: str) -> bool:
    return bool(re.fullmatch(r"\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)", text) and time.fromisoformat(text))


def _is_date_time(text: str) -> bool:
    date_text, _, time_text = text.upper().partition("T")
    return _is_date(date_text) and _is_time(time_text)


def _build_check(pattern: str, flags: int = 0) -> FormatCheck:
    return lambda text: re.fullmatch(pattern, text, flags)


STRING_FORMATS: dict[str, FormatCheck] = {
    "date": _is_date,
    "time": _is_time,
    "date-time": _is_date_time,
    "duration": _build_check(_DURATION, re.ASCII),
    "email": _build_check(_EMAIL, re.ASCII),
    "idn-email": _build_check(_EMAIL),
    "hostname": _build_check(_HOSTNAME, re.ASCII),
    "idn-hostname": _build_check(_HOSTNAME),
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
    "uri": _build_check(_URI),
    "uri-reference": _build_check(_URI_CHARACTERS),
    "uuid": _build_check(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"),
}
# These come from OpenAPI.
NUMBER_FORMATS: dict[str, FormatCheck] = {
    "int32": lambda number: number == int(number) and -(2**31) <= number < 2**31,
    "int64": lambda number: number == int(number) and -(2**63) <= number < 2**63,
    "float": lambda _: True,
    "double": lambda _: True,
}


def matches_format(value: Any, name: str) -> bool:
    """Return whether `value` has the format `name`. A format that is unknown, or for another type, admits it."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    formats = STRING_FORMATS if isinstance(value, str) else NUMBER_FORMATS if is_number else {}
    try:
        return name not in formats or bool(formats[name](value))
    except ValueError, OverflowError:
        return False
