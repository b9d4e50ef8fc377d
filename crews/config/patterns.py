"""Users' regular expressions and JSON Schemas. Patterns run on RE2, whose time is linear in the text."""

import operator
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import jsonschema
import re2
import referencing
from jsonschema.exceptions import best_match
from referencing.exceptions import Unresolvable

from crews.config.formats import matches_format
from crews.providers.messages import Json

NUMERIC_TEXT = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_NUMERIC_KEYWORDS: dict[str, tuple[Callable[[Fraction, Fraction], bool], str]] = {
    "minimum": (operator.ge, "is less than the minimum of"),
    "maximum": (operator.le, "is greater than the maximum of"),
    "exclusiveMinimum": (operator.gt, "is less than or equal to the minimum of"),
    "exclusiveMaximum": (operator.lt, "is greater than or equal to the maximum of"),
    "multipleOf": (lambda number, divisor: number % divisor == 0, "is not a multiple of"),
}


@lru_cache(maxsize=4096)
def compile_pattern(source: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(source, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"“{source}” is not an RE2 pattern ({cause}); RE2 has no look-around") from None


def _check_pattern(_validator: Any, source: str, value: Any, _schema: Json) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str) and not compile_pattern(source).search(value):
        yield jsonschema.ValidationError(f"{value!r} does not match {source!r}")


def _check_number(
    keyword: str, validator: Any, bound: float, value: Any, schema: Json
) -> Iterator[jsonschema.ValidationError]:
    """Check a numeric `keyword` exactly, since as floats 19.99 is not a multiple of 0.01.

    If `schema` has the type string, `bound` applies to the number in that string.
    """
    is_bounded_text = isinstance(value, str) and schema.get("type") in ("string", ["string", "null"])
    if is_bounded_text and not NUMERIC_TEXT.fullmatch(value):
        yield jsonschema.ValidationError(f"{value!r} is not a plain decimal number")
    elif is_bounded_text or validator.is_type(value, "number"):
        is_satisfied, message = _NUMERIC_KEYWORDS[keyword]
        if not is_satisfied(Fraction(str(value)), Fraction(str(bound))):
            yield jsonschema.ValidationError(f"{value!r} {message} {bound!r}")


def _check_format(_validator: Any, name: str, value: Any, _schema: Json) -> Iterator[jsonschema.ValidationError]:
    if not matches_format(value, name):
        yield jsonschema.ValidationError(f"{value!r} does not have the format {name!r}")


def _is_integer(_checker: Any, value: Any) -> bool:
    if isinstance(value, float):
        return value.is_integer() and Fraction(str(value)).is_integer()
    return isinstance(value, int) and not isinstance(value, bool)


_Validator = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    jsonschema.Draft202012Validator,
    {"pattern": _check_pattern} | {keyword: partial(_check_number, keyword) for keyword in _NUMERIC_KEYWORDS},
    type_checker=jsonschema.Draft202012Validator.TYPE_CHECKER.redefine("integer", _is_integer),
)
_FormatValidator = jsonschema.validators.extend(_Validator, {"format": _check_format})  # type: ignore[no-untyped-call]


class SchemaValidator:
    """Validates values against one JSON Schema."""

    def __init__(self, schema: Json, checks_formats: bool = True) -> None:
        # `$schema` would select a stock validator, and an empty registry keeps `$ref` off the network.
        schema = {key: value for key, value in schema.items() if key != "$schema"}
        validator_class = _FormatValidator if checks_formats else _Validator
        self._validator = validator_class(schema, registry=referencing.Registry())

    def find_error(self, value: Any) -> str | None:
        """Return a message that says why `value` is invalid, or None if it is valid."""
        try:
            error = best_match(self._validator.iter_errors(value))
        except (Unresolvable, RecursionError, ValueError) as cause:
            return f"it can't be checked against the schema: {cause}"
        if error is None:
            return None
        location = ".".join(map(str, error.absolute_path))
        return f"{location}: {error.message[:300]}" if location else str(error.message[:300])


def check_schema(schema: Json) -> Json:
    """Return `schema`, or raise `ValueError` if it is not a JSON Schema or uses an unsupported feature."""
    meta_validator = jsonschema.Draft202012Validator(jsonschema.Draft202012Validator.META_SCHEMA)
    if error := best_match(meta_validator.iter_errors(schema)):
        raise ValueError(f"not a JSON Schema, at “{'.'.join(map(str, error.absolute_path))}”: {error.message}")
    _check_keywords(schema)
    return schema


def _check_keywords(node: Any) -> None:
    if isinstance(node, dict):
        if "patternProperties" in node:
            raise ValueError("patternProperties is not supported; use propertyNames and additionalProperties")
        if isinstance(node.get("pattern"), str):
            compile_pattern(node["pattern"])
        if isinstance(node.get("$ref"), str) and not node["$ref"].startswith("#"):
            raise ValueError(f"$ref may only point inside its own schema, not to “{node['$ref']}”")
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _check_keywords(child)
