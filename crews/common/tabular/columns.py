"""Matching a file's column names to the fields that its reader expects."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.tabular.types import OptionError, TableOptions, TableSchema
from crews.common.text import sanitize_text

MESSAGE_ALIASES = ("message", "text", "description", "body", "content", "request", "question", "ticket_description")
DESTINATION_ALIASES = ("agent", "team", "group", "queue", "department", "destination", "label", "category")
_MAX_LISTED_NAMES = 30
_MAX_NAME_LENGTH = 80


def normalize_column_name(name: str) -> str:
    """Remove the case and spacing of `name`, up to any dot: `External ID` becomes `external_id`."""
    head, dot, rest = name.strip().partition(".")
    return re.sub(r"[\s-]+", "_", head.casefold()) + dot + rest


def format_names(names: Collection[str]) -> str:
    """Return `names` as a quoted list for an error message, limited in count and length."""
    listed_names = [name for name in names if name.strip()][:_MAX_LISTED_NAMES]
    return ", ".join(f"“{sanitize_text(name.strip()[:_MAX_NAME_LENGTH])}”" for name in listed_names)


@dataclass
class ColumnMapping:
    fields: dict[str, str] = field(default_factory=dict)
    """By normalized column name, the field that the column sets."""
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def map_columns(header: Sequence[str], schema: TableSchema, options: TableOptions) -> ColumnMapping:
    """Give each field the column that the user chose, or else the one with its name, or else its only alias."""
    names = {normalize_column_name(name): name for name in header if name.strip()}
    mapping = ColumnMapping(fields=_map_chosen_columns(names, schema, options))
    for column in names.keys() - mapping.fields.keys() - options.columns.keys():
        if _is_field(column, schema):
            mapping.fields[column] = column
    for field_name, aliases in schema.aliases.items():
        if field_name in options.columns or {field_name, field_name.partition(".")[0]} & {*mapping.fields.values()}:
            continue
        candidates = [column for column in names if column in aliases and column not in mapping.fields]
        if len(candidates) > 1:
            listed_names = format_names([names[column] for column in candidates])
            message = f"several columns could hold `{field_name}`: {listed_names}; choose one"
            raise OptionError("column", message, field_name=field_name)
        for column in candidates:
            mapping.fields[column] = field_name
            mapping.notes.append(f"The column {format_names([names[column]])} is read as `{field_name}`.")
    mapping.ignored = [column for column in names if column not in mapping.fields]
    return mapping


def _map_chosen_columns(names: dict[str, str], schema: TableSchema, options: TableOptions) -> dict[str, str]:
    """Validate the user's choices in `options.columns`, and return each field by its normalized column name."""
    fields: dict[str, str] = {}
    for field_name, name in options.columns.items():
        if not _is_field(field_name, schema):
            message = f"there is no field “{field_name}”; the fields are {', '.join(schema.fields)}"
            raise InvalidInputError(FieldError("", message))
        if not (column := normalize_column_name(name)):
            continue
        if column not in names:
            message = f"there is no column {format_names([name])}; choose one of {format_names(names.values())}"
            raise OptionError("column", message, field_name=field_name)
        if column in fields:
            message = f"the column {format_names([name])} is chosen for both `{fields[column]}` and `{field_name}`"
            raise OptionError("column", message, field_name=field_name)
        fields[column] = field_name
    return fields


def _is_field(column: str, schema: TableSchema) -> bool:
    return column.partition(".")[0] in schema.fields


def find_missing_fields(
    cells: Sequence[str], schema: TableSchema, options: TableOptions, allow_aliases: bool = True
) -> list[str]:
    """Return the required fields that would have no column if `cells` were the header."""
    columns = {normalize_column_name(cell) for cell in cells if cell.strip()}

    def has_column(field_name: str) -> bool:
        if field_name in options.columns:
            return normalize_column_name(options.columns[field_name]) in columns
        aliases = schema.aliases.get(field_name, ()) if allow_aliases else ()
        return not columns.isdisjoint([field_name, *aliases])

    return [field_name for field_name in schema.required if not has_column(field_name)]
