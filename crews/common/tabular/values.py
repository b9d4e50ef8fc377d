"""Interpreting the values in a row."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from crews.common import exact_json
from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.tabular.types import Row

SPREADSHEET_PRECISION = 15  # significant digits
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d+)?E\+[1-9]\d")  # how a spreadsheet displays a long number
_MIN_TRAILING_ZEROS = 4  # in a whole column; real ids would end so by chance in one file of 10,000
_PRIORITY_ALIASES = {
    "critical": ("urgent", "highest", "blocker", "emergency", "very high"),
    "high": ("major",),
    "normal": ("medium", "moderate", "standard"),
    "low": ("lowest", "minor", "trivial", "very low", "planning"),
}


def check_ids_not_rounded(rows: Sequence[Row], fields: Sequence[str]) -> None:
    """Raise `InvalidInputError` if a spreadsheet has rounded the ids under one of `fields`, as if numbers."""
    for field_name in fields:
        values = [(line, row[field_name]) for line, row in rows]
        rounded = [(line, value) for line, value in values if _SCIENTIFIC_NOTATION.fullmatch(value)]
        long_ids = [(line, value) for line, value in values if value.isdecimal() and len(value) > SPREADSHEET_PRECISION]
        trailing_digits = "".join(value[SPREADSHEET_PRECISION:] for _, value in long_ids)
        if len(trailing_digits) >= _MIN_TRAILING_ZEROS and not trailing_digits.strip("0"):
            rounded += long_ids
        if rounded:
            line, value = min(rounded)
            message = f"a spreadsheet has rounded “{value[:40]}”; export the file again with this column as text"
            raise InvalidInputError(FieldError(field_name, message, line))


def normalize_priority(value: Any) -> Any:
    """Translate a help desk's priority, such as `Urgent` or `3 - Moderate`. Bare numbers differ by vendor, and stay."""
    if not isinstance(value, str):
        return value
    name = re.sub(r"^p?\d\W+(?=\w)", "", value.strip().casefold())
    if name in ("-", "none"):
        return None
    return next((priority for priority, aliases in _PRIORITY_ALIASES.items() if name in (priority, *aliases)), value)


def set_nested_value(target: dict[str, Any], path: str, value: Any) -> None:
    """Set the dotted `path` in `target`. A mapping is merged with the one that is already there."""
    *parents, key = path.split(".", 1 if path.startswith("inputs.") else -1)
    for parent in parents:
        if not isinstance(target := target.setdefault(parent, {}), dict):
            raise InvalidInputError(FieldError(path, f"{parent} is already set to a single value"))
    if isinstance(value, dict) and isinstance(target.get(key), dict):
        value = _merge_mappings(target[key], value)
    target[key] = value


def _merge_mappings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    nested_keys = {key for key in overrides if isinstance(base.get(key), dict) and isinstance(overrides[key], dict)}
    return base | overrides | {key: _merge_mappings(base[key], overrides[key]) for key in nested_keys}


def parse_json_cell(value: Any) -> Any:
    """Parse `value` if it is JSON text. Anything else is returned unchanged, for validation to reject by name."""
    with suppress(ValueError, TypeError, RecursionError):
        return exact_json.loads(value)
    return value
