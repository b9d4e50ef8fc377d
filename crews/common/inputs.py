"""Base schemas, field types and size limits for input from any interface."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.text import is_storable, sanitize_text
from crews.config.document import format_key_path
from crews.config.schema.fields import Priority, Section
from crews.config.validation.crew import MAX_FIELD_ERRORS, Problem, describe_validation_error

MAX_MESSAGE_BYTES = 256 * 1024
MAX_MAPPING_BYTES = 64 * 1024
MAX_MAPPING_DEPTH = 20
_UNSTORABLE_TEXT_MESSAGE = "must not hold a NUL or a lone surrogate"


def _check_text(text: Any) -> Any:
    if isinstance(text, str) and not is_storable(text):
        raise ValueError(_UNSTORABLE_TEXT_MESSAGE)
    if isinstance(text, str) and len(text.encode()) > MAX_MESSAGE_BYTES:
        raise ValueError("may be at most 256 KB")
    return text


def _check_mapping(mapping: dict[str, Any]) -> dict[str, Any]:
    """Return `mapping`, or raise `ValueError` if it is too deep, too large or not storable as JSON."""
    level: list[Any] = [mapping]
    for _ in range(MAX_MAPPING_DEPTH + 1):
        if not all(is_storable(item) for item in level if isinstance(item, str)):
            raise ValueError(_UNSTORABLE_TEXT_MESSAGE)
        if not (containers := [item for item in level if isinstance(item, dict | list)]):
            break
        level = [child for item in containers for child in ([*item, *item.values()] if type(item) is dict else item)]
    else:
        raise ValueError(f"may be nested at most {MAX_MAPPING_DEPTH} levels deep")
    try:
        serialized = json.dumps(mapping, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise ValueError("must not hold a number that is infinite or NaN") from None
    if len(serialized.encode()) > MAX_MAPPING_BYTES:
        raise ValueError("may be at most 64 KB")
    return mapping


Message = Annotated[str, BeforeValidator(_check_text)]
Label = Annotated[
    str, Field(max_length=255), BeforeValidator(lambda value: str(value) if type(value) is int else _check_text(value))
]
Values = Annotated[dict[str, Any], AfterValidator(_check_mapping)]
AnyCasePriority = Annotated[
    Priority, BeforeValidator(lambda value: value.strip().casefold() if isinstance(value, str) else value)
]


def _describe_request_error(error: ErrorDetails) -> Problem:
    """Return the path and message of `error`, rewording the crew file's messages that don't suit a request."""
    path, message = describe_validation_error(error)
    match error["type"]:
        case "model_type":
            message = "must be a JSON object" if path else "the body must be a JSON object"
        case "string_type":
            message = "must be text"
        case "string_too_long" | "too_long":
            unit = "items" if error["type"] == "too_long" else "characters"
            message = f"may have at most {error['ctx']['max_length']:,} {unit}"
        case "uuid_parsing":
            message = "is not an id"
    return path, message


class Body(Section):
    """Input from a form, a REST call or a file's row."""

    noun = "field"

    @classmethod
    def parse_input(cls, data: Any) -> Self:
        """Validate `data`, and raise `InvalidInputError` with a message for each invalid field."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems = map(_describe_request_error, error.errors()[:MAX_FIELD_ERRORS])
            raise InvalidInputError(
                *(FieldError(sanitize_text(format_key_path(path)), sanitize_text(text)) for path, text in problems)
            ) from None


class Query(Body):
    """A URL's parameters, which all arrive as text. An empty one counts as left out."""

    model_config = ConfigDict(strict=False)
    noun = "parameter"

    @classmethod
    def parse_input(cls, data: Any) -> Self:
        return super().parse_input({name: value or None for name, value in data.items()})

    @classmethod
    def from_url(cls, query: Mapping[str, Any], **overrides: Any) -> Self:
        """Read a page's `query`, ignoring foreign parameters, such as those that a redirect or a mail program adds."""
        return cls.parse_input({name: query[name] for name in cls.model_fields if name in query} | overrides)
