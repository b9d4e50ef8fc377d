"""JSON Schemas as Markdown tables, for the references of the crew file and of REST."""

import json
from collections.abc import Callable, Iterable, Sequence

from crews.config.durations import format_duration
from crews.providers.messages import Json

LinkFormatter = Callable[[str], str]  # a definition's name → how to write it

_TYPE_LABELS = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping"}


def render_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table of `rows`, without the columns that are empty in every row."""
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    used_indexes = [index for index in range(len(header)) if any(row[index] for row in cells)]
    lines = [header, ["---"] * len(header), *cells]
    return "\n".join(f"| {' | '.join(line[index] for index in used_indexes)} |" for line in lines) if cells else ""


def render_fields_table(schema: Json, link: LinkFormatter, noun: str = "Field") -> str:
    """Return a Markdown table of the properties of `schema`. `noun` is the heading of its first column."""
    required = schema.get("required", ())
    rows = (
        [
            f"`{name}`",
            format_schema_type(field, link),
            "required" if name in required else format_schema_default(field),
            format_schema_description(field),
        ]
        for name, field in schema.get("properties", {}).items()
    )
    return render_markdown_table([noun, "Takes", "Default", "Meaning"], rows)


def format_schema_description(schema: Json) -> str:
    return " ".join(str(schema.get("description", "")).split())


def format_schema_default(schema: Json) -> str:
    default = schema.get("default")
    if default is None or default in ("", [], {}):
        return ""
    if default and schema.get("x-kind") == "duration":
        return f"`{format_duration(default)}`"
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def format_schema_type(schema: Json, link: LinkFormatter) -> str:
    match schema:
        case {"$ref": str(reference)}:
            return link(reference.rpartition("/")[2])
        case {"x-kind": str(kind)}:
            return kind
        case {"anyOf": list(choices)}:
            return " or ".join(format_schema_type(choice, link) for choice in choices)
        case {"enum": list(values)}:
            return ", ".join(f"`{value}`" for value in values)
        case {"const": value}:
            return f"`{value}`"
        case {"format": "uuid" | "date-time" as format_name}:
            return "id" if format_name == "uuid" else "time"
        case {"items": dict(item)} if item:
            return f"list of {format_schema_type(item, link)}"
        case {"additionalProperties": dict(value)} if value:
            return f"mapping to {format_schema_type(value, link)}"
        case {"type": str(name), "minimum": minimum, "maximum": maximum} if maximum < 10**6:
            return f"{_TYPE_LABELS.get(name, name)}, {minimum:,} to {maximum:,}"
        case {"type": str(name)}:
            return _TYPE_LABELS.get(name, name)
    return "any JSON"
