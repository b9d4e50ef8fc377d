"""Parsers for the syntaxes in which models write tool calls as text."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from crews.common import exact_json
from crews.providers.messages import Json
from crews.providers.properties import get_schema_properties

BAR = r"[|\N{FULLWIDTH VERTICAL LINE}]"  # DeepSeek's tokens use the fullwidth character
WRAPPER_NAME = r"(?:\w{1,10}[:_])?(?:tool_calls?|tool_use|tool_code|function_calls?|TOOLCALL)"
_DSML = rf"(?:{BAR}DSML{BAR})?"
_NAME = r"[A-Za-z_][\w.-]{0,99}"

# Whatever can surround calls and carries no information.
_DELIMITER = (
    rf"[\s,;]|```\w*|<\|(?:start|channel|constrain)\|> ?\w+|<{BAR}[\w▁]+{BAR}>|</?\|?{_DSML}{WRAPPER_NAME}\|?>"
    r"|</function>|\[/?(?:TOOL_CALLS|TOOL_REQUEST|END_TOOL_REQUEST)\]|functools(?=\[)"
)
_DELIMITERS = re.compile(rf"(?:{_DELIMITER})*+")
_JSON_HEADER = re.compile(
    rf"(?:to=|Action: *|<function=|function<{BAR}tool▁sep{BAR}>)?(?P<name>{_NAME})(?::\d+)?>?"
    rf"(?:{_DELIMITER}|\[CALL_ID\]\w+|\[ARGS\]|Action Input:|json|code)*+(?=\{{)"
)
_XML_HEADER = re.compile(
    rf'<{_DSML}(?:invoke name="|function name="|function=)({_NAME})"?>|({_NAME})(?=\s*<(?:arg_key|/tool_call)>)'
)
_XML_PARAMETER = re.compile(
    rf'\s*(?:<{_DSML}parameter(?:=| name=")([^"<>]+)[^<>]*+>|<arg_key>([^<>]+)</arg_key>\s*<arg_value>)'
    rf"\n?(.*?)\n?</{_DSML}(?:parameter|arg_value)>",
    re.DOTALL,
)
_XML_FOOTER = re.compile(rf"\s*</{_DSML}(?:invoke|function|tool_call)>")
_GEMMA_CALL = re.compile(rf"call:({_NAME})(\{{.*?\}})(?:<tool_call\|>|<end_function_call>|\Z)", re.DOTALL)
_GEMMA_QUOTE = re.compile(r'<\|"\|>|<escape>')
_PYTHON_CALLS = re.compile(rf"\[?\s*{_NAME}\(.*?(?=<\||</tool|```|\Z)", re.DOTALL)

_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input")
_ENVELOPE_KEYS = ("tool_calls", "tool_call", "function_call", "function")
_METADATA_KEYS = ("id", "type", "index", "tool_call_id")
_DECODER = json.JSONDecoder(parse_float=exact_json.parse_float, strict=False)


@dataclass(frozen=True, slots=True)
class TextCall:
    name: str
    arguments: Json


def parse_calls(markup: str, schemas: Mapping[str, Json]) -> list[TextCall]:
    """Return the calls in `markup`, or an empty list if any part is invalid. `schemas` is keyed by tool name."""
    calls: list[TextCall] = []
    index = _skip_delimiters(markup, 0)
    try:
        while index < len(markup):
            next_calls, index = _parse_next_calls(markup, index, schemas)
            calls += next_calls
            index = _skip_delimiters(markup, index)
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:  # `ast` raises MemoryError for deep nesting
        return []
    return [TextCall(call.name.removeprefix("functions."), call.arguments) for call in calls]


def _skip_delimiters(markup: str, index: int) -> int:
    delimiters = _DELIMITERS.match(markup, index)
    return delimiters.end() if delimiters else index


def _parse_next_calls(markup: str, index: int, schemas: Mapping[str, Json]) -> tuple[list[TextCall], int]:
    """Return the calls that start at `index`, and the index after them."""
    if match := _GEMMA_CALL.match(markup, index):
        return [TextCall(match[1], _parse_gemma_arguments(match[2]))], match.end()
    if match := _JSON_HEADER.match(markup, index):
        arguments, end = _DECODER.raw_decode(markup, match.end())
        return [TextCall(match["name"], arguments)], end
    if match := _XML_HEADER.match(markup, index):
        name = match[1] or match[2]
        arguments, end = _parse_xml_arguments(markup, match.end(), get_schema_properties(schemas.get(name, {})))
        return [TextCall(name, arguments)], end
    if match := _PYTHON_CALLS.match(markup, index):
        return [call for statement in ast.parse(match[0]).body for call in _convert_python(statement)], match.end()
    value, end = _DECODER.raw_decode(markup, index)
    return _convert_json(value), end


def _convert_json(value: Any) -> list[TextCall]:
    """Convert the JSON `value` to calls. Raise `TypeError` or `ValueError` if it has another shape."""
    if isinstance(value, list) and value:
        return [call for item in value for call in _convert_json(item)]
    if not isinstance(value, dict):
        raise TypeError("A call must be an object.")
    fields = {key: member for key, member in value.items() if key not in _METADATA_KEYS}
    if len(fields) == 1 and (key := next(iter(fields))) in _ENVELOPE_KEYS:
        return _convert_json(fields[key])
    name = next((fields[key] for key in _NAME_KEYS if key in fields), None)
    arguments = next((fields[key] for key in _ARGUMENT_KEYS if key in fields), None)
    if isinstance(arguments, str):
        arguments = _DECODER.decode(arguments)
    if len(fields) != 2 or not isinstance(arguments, dict) or not re.fullmatch(_NAME, name or ""):
        raise ValueError("A call must have only a name and an object of arguments.")
    return [TextCall(str(name), arguments)]


def _parse_xml_arguments(markup: str, index: int, properties: Json) -> tuple[Json, int]:
    """Return the XML parameters at `index` in `markup`, typed by `properties`, and the index after the call."""
    arguments = {}
    while parameter := _XML_PARAMETER.match(markup, index):
        name = parameter[1] or parameter[2]
        text = parameter[3]
        if "<parameter" in text or "<arg_key>" in text:
            raise ValueError(f"The parameter {name} is not closed.")
        arguments[name] = _convert_xml_value(text, properties.get(name))
        index = parameter.end()
    if (footer := _XML_FOOTER.match(markup, index)) is None:
        raise ValueError("The call is not closed.")
    return arguments, footer.end()


def _convert_xml_value(text: str, schema: Any) -> Any:
    """Return `text` as the type in `schema`, since this syntax writes the string "1" and the number 1 alike."""
    branches = [schema, *schema.get("anyOf", ())] if isinstance(schema, dict) else []
    if any(isinstance(branch, dict) and "string" in branch.get("type", ()) for branch in branches):
        return text
    try:
        return _DECODER.decode(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def _parse_gemma_arguments(text: str) -> Any:
    """Parse Gemma's JSON, which has unquoted keys and a special token for the quotation mark."""
    segments = [
        json.dumps(segment) if index % 2 else re.sub(r"([{,]\s*)([\w-]+):", r'\1"\2":', segment)
        for index, segment in enumerate(_GEMMA_QUOTE.split(text))
    ]
    return _DECODER.decode("".join(segments))


def _convert_python(node: ast.AST) -> list[TextCall]:
    """Convert the Python expression `node` to calls. Raise `ValueError` unless all arguments are keyword literals."""
    match node:
        case ast.Expr(value=inner) | ast.Call(func=ast.Name(id="print"), args=[inner]):
            return _convert_python(inner)
        case ast.List(elts=items):
            return [call for item in items for call in _convert_python(item)]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[], keywords=keywords):
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
            return [TextCall(name, json.loads(json.dumps(arguments)))]  # rejects sets and bytes
    raise ValueError("A call must have only keyword arguments.")
