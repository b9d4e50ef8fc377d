"""Query expressions for JSON in text columns, on SQLite and PostgreSQL."""

import json
from typing import Any

from django.db.models import BooleanField, Func


class JsonArrayContains(Func):
    """Matches a row if the JSON array in `column`, or under its top-level `key`, contains `item`.

    A dictionary `item` matches an object that has at least those members. No index serves this condition, so the query
    must bound the rows that it scans. PostgreSQL raises an error for a column whose JSON contains a NUL character.
    """

    output_field = BooleanField()

    def __init__(self, column: str, item: str | dict[str, str], key: str | None = None) -> None:
        super().__init__(column)
        self.item = item
        self.key = key

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, tuple[Any, ...]]:
        column, parameters = compiler.compile(self.get_source_expressions()[0])
        expected = {self.key: [self.item]} if self.key else [self.item]
        return f"({column}::jsonb @> %s::jsonb)", (*parameters, json.dumps(expected))

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, tuple[Any, ...]]:
        column, parameters = compiler.compile(self.get_source_expressions()[0])
        if isinstance(self.item, dict):
            condition = " AND ".join("json_extract(value, %s) = %s" for _ in self.item)
            operands = [operand for name, value in self.item.items() for operand in (f"$.{name}", value)]
        else:
            condition = "value = %s"
            operands = [self.item]
        path = f"$.{self.key}" if self.key else "$"
        return f"EXISTS (SELECT 1 FROM json_each({column}, %s) WHERE {condition})", (*parameters, path, *operands)
