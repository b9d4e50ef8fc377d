"""Describes the JSON that a model is asked for, and extracts JSON values from its text."""

import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NoReturn

from pydantic_core import from_json

from crews.common.exact_json import parse_float
from crews.providers.messages import Json


def _reject_json_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a finite number.")


def _parse_finite_float(text: str) -> float:
    number = parse_float(text)
    return number if math.isfinite(number) else _reject_json_constant(text)


_DECODER = json.JSONDecoder(parse_constant=_reject_json_constant, parse_float=_parse_finite_float, strict=False)
_JSON_START = re.compile(r"[{\[]")
_MAX_PARSE_ATTEMPTS = 50


def build_object_schema(**properties: Json) -> Json:
    """Return the schema of an object that has exactly `properties`, as providers' strict modes require."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def iter_json_values(text: str) -> Iterator[Any]:
    """Yield each outermost JSON object or array in `text`, whether alone, in a Markdown fence or amid prose."""
    parsed_end = 0
    for opening in islice(_JSON_START.finditer(text), _MAX_PARSE_ATTEMPTS):
        if opening.start() >= parsed_end:
            try:
                value, parsed_end = _DECODER.raw_decode(text, opening.start())
            except ValueError, RecursionError:
                continue
            yield value


def find_object_with_key(key: str, text: str) -> Json | None:
    """Return the last JSON object in `text` that has `key`, since a model's conclusion follows its reasoning."""
    objects = [value for value in iter_json_values(text) if isinstance(value, dict) and key in value]
    return objects[-1] if objects else None


def is_storable_json(value: Any) -> bool:
    """Return whether `value` can be stored as a task's `output` in either database, and read back."""
    try:
        serialized = json.dumps(value, ensure_ascii=False, allow_nan=False)
        from_json(serialized.encode())
    except ValueError, RecursionError:
        return False
    return "\\u0000" not in serialized
