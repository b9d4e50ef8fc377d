"""The inputs and results of `read_table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from crews.common.exceptions import FieldError, InvalidInputError

type Row = tuple[int, dict[str, Any]]  # its line number, and its values by field
type CellRow = tuple[int, list[str]]  # its line number, and its cells from left to right


@dataclass(frozen=True)
class TableSchema:
    fields: Sequence[str]
    """The fields that the caller reads. A column such as `attributes.plan` belongs to the field before its dot."""
    required: Sequence[str]
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By field, the normalized column names that stand for it if no column has the field's own name."""


@dataclass(frozen=True)
class TableOptions:
    """The user's choices for a file that is ambiguous."""

    encoding: str | None = None
    sheet: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """By field, the name of its column. An empty name means that the field has no column."""


@dataclass(frozen=True)
class Table[T]:
    rows: list[T]
    notes: list[str]
    """Sentences that tell the user which columns were renamed or ignored."""


class OptionError(InvalidInputError):
    """The user must set or correct one of `TableOptions`. `option` is `encoding`, `sheet` or `column`."""

    def __init__(self, option: str, message: str, line: int | None = None, field_name: str = "") -> None:
        super().__init__(FieldError("", message, line))
        self.option = option
        self.field_name = field_name
