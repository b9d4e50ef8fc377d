"""Finding keywords that JSON Schema would silently ignore. This runs when a crew is saved, not when it is loaded."""

from collections.abc import Iterator
from typing import Any

from crews.common.names import format_suggestion
from crews.config.document import KeyPath
from crews.config.formats import NUMBER_FORMATS, STRING_FORMATS
from crews.providers.messages import Json

ANNOTATIONS = frozenset({"title", "description", "$comment", "default", "examples", "example", "deprecated"})
BRANCH_KEYWORDS = ("allOf", "anyOf", "oneOf")

_KEYWORDS_BY_TYPE = {
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "string": "minLength maxLength pattern",
    "array": "items prefixItems contains minContains maxContains minItems maxItems uniqueItems unevaluatedItems",
    "object": "properties required additionalProperties propertyNames minProperties maxProperties dependentRequired "
    "dependentSchemas unevaluatedProperties",
}
_TYPE_BY_KEYWORD = {keyword: name for name, keywords in _KEYWORDS_BY_TYPE.items() for keyword in keywords.split()}
_CONDITION_KEYWORDS = ("not", "if", "then", "else")
_MEMBER_KEYWORDS = ("items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties")
_KNOWN_KEYWORDS = {
    *ANNOTATIONS,
    *_TYPE_BY_KEYWORD,
    *BRANCH_KEYWORDS,
    *_CONDITION_KEYWORDS,
    *("type", "enum", "const", "format", "$schema", "$id", "$ref", "$anchor", "$defs", "definitions"),
    *("readOnly", "writeOnly", "contentEncoding", "contentMediaType"),
    *("nullable", "discriminator", "xml", "externalDocs"),  # OpenAPI's, none of which states a limit
}
_PREREQUISITES = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
_JSON_TYPES = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}


def get_type_names(schema: Any) -> set[str]:
    """Return the types that `schema` admits. The set is empty if it doesn't say."""
    if not isinstance(schema, dict):
        return set()
    if "type" in schema:
        return set(schema["type"]) if isinstance(schema["type"], list) else {schema["type"]}
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return {_JSON_TYPES.get(type(value), "number") for value in values}
    for keyword in BRANCH_KEYWORDS:
        branch_types = [get_type_names(branch) for branch in schema.get(keyword, ())]
        if any(branch_types) and (keyword == "allOf" or all(branch_types)):
            return set[str]().union(*branch_types)
    return set()


def get_json_types(schema: Any) -> set[str]:
    """Return `get_type_names(schema)`, with `integer` as `number`."""
    return {"number" if name == "integer" else name for name in get_type_names(schema)}


def find_ineffective_keywords(schema: Any, path: KeyPath, enclosing: tuple[Any, ...]) -> Iterator[tuple[KeyPath, str]]:
    """Yield a path and a message for each keyword with no effect. `enclosing` holds other schemas of the same value."""
    if not isinstance(schema, dict):
        return
    schemas = (schema, *(other for other in enclosing if isinstance(other, dict) and other is not schema))
    types = next(filter(None, map(get_json_types, schemas)), set[str]())
    is_typed_by_reference = not types and any("$ref" in candidate for candidate in schemas)
    for keyword in schema:
        message = _explain_unusable_keyword(schema, keyword)
        if not message and not is_typed_by_reference:
            message = _explain_type_mismatch(schema, keyword, types)
        if message:
            yield (*path, keyword), message
    for relative_path, subschema, subschema_enclosing in _iter_subschemas(schema, schemas):
        yield from find_ineffective_keywords(subschema, (*path, *relative_path), subschema_enclosing)


def _explain_unusable_keyword(schema: Json, keyword: str) -> str | None:
    if keyword not in _KNOWN_KEYWORDS and not keyword.startswith("x-"):
        hint = format_suggestion(keyword, _KNOWN_KEYWORDS) or "; start a keyword of your own with x-"
        return f"“{keyword}” is not a keyword of JSON Schema 2020-12, so it would be ignored{hint}"
    if (prerequisite := _PREREQUISITES.get(keyword)) and prerequisite not in schema:
        return f"`{keyword}` has no effect without `{prerequisite}`"
    if keyword == "if" and not schema.keys() & {"then", "else"}:
        return "`if` has no effect without `then` or `else`"
    if keyword == "format" and schema[keyword] not in STRING_FORMATS | NUMBER_FORMATS:
        return f"the format “{schema[keyword]}” can't be checked; use `pattern`, or one of {', '.join(STRING_FORMATS)}"
    return None


def _explain_type_mismatch(schema: Json, keyword: str, types: set[str]) -> str | None:
    label = keyword
    expected_type = _TYPE_BY_KEYWORD.get(keyword)
    if keyword == "format":
        label = f"format: {schema[keyword]}"
        expected_type = "string" if schema[keyword] in STRING_FORMATS else "number"
    if expected_type is None:
        return None
    # Many services read "900" as a number, so a bound must not be avoidable by quoting.
    if expected_type in types and not (expected_type == "number" and "string" in types):
        return None
    actual = f"has the type {' or '.join(sorted(types))}" if types else "may have any type"
    return f"`{label}` applies only to the type {expected_type}, and this value {actual}; set `type` to match"


def _iter_subschemas(schema: Json, schemas: tuple[Json, ...]) -> Iterator[tuple[KeyPath, Any, tuple[Any, ...]]]:
    """Yield each subschema's relative path, the subschema, and the other schemas of the value that it describes."""
    for keyword, value in schema.items():
        if keyword in _CONDITION_KEYWORDS:
            yield (keyword,), value, schemas
        elif keyword in _MEMBER_KEYWORDS:
            member_keyword = "items" if keyword == "contains" else keyword
            yield (keyword,), value, tuple(candidate.get(member_keyword) for candidate in schemas)
        elif keyword == "propertyNames":
            yield (keyword,), value, ({"type": "string"},)
        elif keyword in (*BRANCH_KEYWORDS, "prefixItems"):
            for index, subschema in enumerate(value):
                yield (keyword, index), subschema, schemas if keyword in BRANCH_KEYWORDS else ()
        elif keyword == "properties":
            for name, subschema in value.items():
                yield (keyword, name), subschema, tuple(candidate.get(keyword, {}).get(name) for candidate in schemas)
        elif keyword in ("dependentSchemas", "$defs", "definitions"):
            for name, subschema in value.items():
                yield (keyword, name), subschema, schemas if keyword == "dependentSchemas" else ()
