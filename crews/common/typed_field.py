"""A model field that stores a typed Python value as JSON text."""

from functools import cached_property
from typing import Any

from django.db import models
from pydantic import TypeAdapter

from crews.common import exact_json


class TypedField(models.TextField):
    def __init__(self, kind: Any = Any, **options: Any) -> None:
        self.kind = kind
        # Free-form JSON, such as a call's arguments, keeps the digits of its decimals, which pydantic would not.
        self._is_free_form = kind in (object, dict[str, Any])
        super().__init__(**options)

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.kind)

    def deconstruct(self) -> Any:
        """Describe the field as a plain `TextField`, so that migrations import no application class."""
        return self.name, "django.db.models.TextField", [], {"null": True} if self.null else {}

    def clone(self) -> Any:
        return models.TextField(null=self.null)

    def from_db_value(self, text: str | None, *_: Any) -> Any:
        if text is None:
            return None
        return exact_json.loads(text) if self._is_free_form else self.adapter.validate_json(text, extra="forbid")

    def get_db_prep_save(self, value: Any, connection: Any) -> str | None:
        if value is None:
            return None
        if self._is_free_form:
            return exact_json.unmark_decimals(self.adapter.dump_json(exact_json.mark_decimals(value)).decode())
        return self.adapter.dump_json(value, exclude_defaults=True).decode()


def build_typed_field[T](kind: type[T], default_factory: Any = None) -> Any:
    """Return a column that stores a value of type `kind` as JSON text. Use it for values that need no index.

    Text is exact and quick to write. Without a `default_factory`, the column is nullable.

    Defaults are not stored, and a stored key that `kind` lacks raises ValidationError. So renaming or removing a
    field of `kind`, or changing its default, takes a data migration; tests/snapshots pins each schema.
    """
    return TypedField(kind, default=default_factory) if default_factory else TypedField(kind, null=True)
