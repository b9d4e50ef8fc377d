"""Reading rows from a CSV, .xlsx or JSON Lines file, including the variants that spreadsheets export."""

import codecs
import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from crews.common.exact_json import parse_float
from crews.common.exceptions import FieldError, InvalidInputError, PayloadTooLargeError
from crews.common.tabular.columns import find_missing_fields, format_names, map_columns, normalize_column_name
from crews.common.tabular.csv_format import (
    NO_SEPARATOR,
    OLE_SIGNATURE,
    ZIP_SIGNATURE,
    create_csv_reader,
    sample_rows_by_separator,
)
from crews.common.tabular.types import CellRow, OptionError, Row, TableOptions, TableSchema
from crews.common.tabular.values import check_ids_not_rounded

_HEADER_SEARCH_ROWS = 20  # above the header there may be a title
# This also matches after a leading comment, so that the comment is reported as invalid JSON.
_JSON_START = re.compile(r"\s*+(?:(?://|#).*+\s++)?(?:\[\s*+)?\{")
_TOTALS = re.compile(r"\s*(?:grand |sub-? ?)?totals?\b[^\w?]*(?:\d[\W\d]*)?", re.IGNORECASE)  # and then only numbers
_NON_CHARSET_CODECS = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape")
_TEXT_FIELDS = ("message", "text")
csv.field_size_limit(2**24)


@dataclass(frozen=True)
class RawTable:
    rows: list[Row]
    """The values of the columns that set a field. A JSON row also has its other keys."""
    ignored_columns: list[str]
    notes: list[str]
    is_json: bool

    @property
    def notes_with_ignored_columns(self) -> list[str]:
        return self.notes + [f"The column {format_names([column])} is not used." for column in self.ignored_columns]


def read_table(content: bytes, schema: TableSchema, options: TableOptions, max_rows: int | None = None) -> RawTable:
    """Read `content`, whose format is detected from its first bytes. Raise `InvalidInputError` if it is invalid."""
    if content.startswith(OLE_SIGNATURE):
        raise InvalidInputError(
            FieldError("", "this workbook is an .xls file or has a password; save it as .xlsx with no password")
        )
    if content.startswith(ZIP_SIGNATURE):
        header, cell_rows = _read_workbook(content, schema, options)
    else:
        text = _decode_text(content, options.encoding)
        if not text.strip():
            raise InvalidInputError(FieldError("", "the file is empty"))
        if fence := re.match(r"```\w*", text):  # copied from Markdown
            text = text[fence.end() :].rstrip().removesuffix("```")
        if _JSON_START.match(text):
            return _map_json_rows(_limit_rows(_parse_json_rows(text), max_rows), schema, options)
        header, cell_rows = _read_csv(text, schema, options)
    return _map_cell_rows(header, cell_rows, schema, options, max_rows)


def _decode_text(content: bytes, encoding: str | None) -> str:
    try:
        if encoding and codecs.lookup(encoding).name in _NON_CHARSET_CODECS:
            raise LookupError(encoding)
        return content.decode(encoding or json.detect_encoding(content)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = f"the file is not {encoding or 'UTF-8'}; choose its encoding, such as windows-1252"
        raise OptionError("encoding", message, line) from None
    except LookupError, ValueError:
        message = f"there is no encoding {format_names([encoding or ''])}; choose one such as windows-1252"
        raise OptionError("encoding", message) from None


def _limit_rows(rows: Iterator[Row], max_rows: int | None) -> list[Row]:
    """Return `rows` as a list, or raise `InvalidInputError` if there are none or more than `max_rows`."""
    limited_rows = list(islice(rows, max_rows))
    if excess_row := next(rows, None):
        raise PayloadTooLargeError(FieldError("", f"the file may have at most {max_rows:,} rows", excess_row[0]))
    if not limited_rows:
        raise InvalidInputError(FieldError("", "the file has no rows"))
    return limited_rows


def _parse_json_rows(text: str) -> Iterator[Row]:
    """Yield one object after another: on lines of their own, indented, or in an array."""
    decoder = json.JSONDecoder(parse_float=parse_float)
    gap_pattern = re.compile(r"[\s,\[\]\ufeff\x1a]*")
    position = 0
    line = 1
    while (gap := gap_pattern.match(text, position)) and (start := gap.end()) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(FieldError("", f"not valid JSON: {getattr(error, 'msg', error)}", line)) from None
        if not isinstance(value, dict):
            raise InvalidInputError(FieldError("", "each line must be a JSON object", line))
        yield line, {normalize_column_name(key): item for key, item in value.items()}
        line += text.count("\n", start, position)
    if text.lstrip().startswith("[") and "]" not in text[position:]:
        raise InvalidInputError(FieldError("", "the array is not closed, so the file may have been cut short", line))


def _map_json_rows(rows: list[Row], schema: TableSchema, options: TableOptions) -> RawTable:
    mapping = map_columns(list(dict.fromkeys(key for _, row in rows for key in row)), schema, options)
    overridden_keys = options.columns.keys() - mapping.fields.keys()

    def rename_keys(row: dict[str, Any]) -> dict[str, Any]:
        return {mapping.fields.get(key, key): value for key, value in row.items() if key not in overridden_keys}

    return RawTable([(line, rename_keys(row)) for line, row in rows], mapping.ignored, mapping.notes, is_json=True)


def _map_cell_rows(
    header: CellRow, cell_rows: Iterable[CellRow], schema: TableSchema, options: TableOptions, max_rows: int | None
) -> RawTable:
    """Key each of `cell_rows` by field, skipping blank rows and repetitions of `header`."""
    header_line, names = header
    mapping = map_columns(names, schema, options)
    columns = [normalize_column_name(name) for name in names]
    for column, count in Counter(columns).items():
        if count > 1 and column in mapping.fields:
            raise InvalidInputError(FieldError(column, "two columns have this name", header_line))
    field_indexes = {mapping.fields[column]: index for index, column in enumerate(columns) if column in mapping.fields}

    def generate_rows() -> Iterator[Row]:
        for line, raw_cells in cell_rows:
            cells = [cell.replace("\r\n", "\n").strip() for cell in raw_cells]
            is_repeated_header = list(map(normalize_column_name, cells)) == columns  # in concatenated files
            if is_repeated_header or not any(cell for column, cell in zip(columns, cells, strict=False) if column):
                continue
            if _TOTALS.fullmatch(" ".join(cells)):
                message = "this looks like a row of totals; remove it or, if it is meant, use JSON Lines"
                raise InvalidInputError(FieldError("", message, line))
            yield line, {name: cells[index] if index < len(cells) else "" for name, index in field_indexes.items()}

    rows = _limit_rows(generate_rows(), max_rows)
    check_ids_not_rounded(rows, [name for name in field_indexes if name not in _TEXT_FIELDS])
    return RawTable(rows, mapping.ignored, mapping.notes, is_json=False)


def _find_header(rows: Sequence[CellRow], schema: TableSchema, options: TableOptions) -> CellRow | None:
    """Return the first of `rows` that names every required field, and is not a title or a row of data."""
    header = None
    max_width = 0
    for row in rows[:_HEADER_SEARCH_ROWS]:
        cells = row[1]
        is_wider = _count_values(row) > max_width
        if not find_missing_fields(cells, schema, options, allow_aliases=False):
            return row if header is None or is_wider else header
        # An alias such as "Text" is also a common value, so it counts only if every row above is narrower.
        if header is None and is_wider and not find_missing_fields(cells, schema, options):
            header = row
        max_width = max(max_width, _count_values(row))
    return header


def _count_values(row: CellRow) -> int:
    return sum(bool(cell.strip()) for cell in row[1])


def _build_header_error(rows: Iterable[CellRow], schema: TableSchema, options: TableOptions) -> OptionError:
    """Return an error that names a required column which the widest of `rows` lacks."""
    _, cells = max(rows, key=_count_values, default=(0, []))
    field_name = (find_missing_fields(cells, schema, options) or schema.required)[0]
    expected = format_names([options.columns.get(field_name) or field_name])
    message = f"no header row names the column {expected}; choose one of {format_names(cells)}"
    return OptionError("column", message, field_name=field_name)


def _read_workbook(content: bytes, schema: TableSchema, options: TableOptions) -> tuple[CellRow, Iterable[CellRow]]:
    """Return the header and the data rows of the only sheet whose header matches `schema`."""
    from crews.common.tabular.workbook import read_sheets

    sheets = {name: rows for name, rows in read_sheets(content, options.sheet).items() if rows}
    if not sheets:
        raise InvalidInputError(FieldError("", "the file is empty"))
    if options.sheet and options.sheet not in sheets:
        message = f"there is no sheet {format_names([options.sheet])}; choose one of {format_names(sheets)}"
        raise OptionError("sheet", message)
    headers = {name: header for name, rows in sheets.items() if (header := _find_header(rows, schema, options))}
    if len(headers) > 1:
        raise OptionError("sheet", f"several sheets could hold the rows: {format_names(headers)}; choose one")
    if not headers:
        first_rows = [row for rows in sheets.values() for row in rows[:_HEADER_SEARCH_ROWS]]
        raise _build_header_error(first_rows, schema, options)
    name, header = headers.popitem()
    return header, (row for row in sheets[name] if row[0] > header[0])


def _read_csv(text: str, schema: TableSchema, options: TableOptions) -> tuple[CellRow, Iterable[CellRow]]:
    """Return the header and the data rows of `text`, split by the separator that finds the earliest, widest header."""
    text = text.rstrip("\x1a")  # the end-of-file mark of DOS programs
    samples = sample_rows_by_separator(text, _HEADER_SEARCH_ROWS)
    headers = {separator: row for separator, rows in samples.items() if (row := _find_header(rows, schema, options))}
    if not headers:
        raise _build_header_error([row for rows in samples.values() for row in rows], schema, options)
    separator, header = min(headers.items(), key=lambda item: (item[1][0], -len(item[1][1])))
    # With one column there is nothing to separate, and spreadsheets in many countries leave its commas unquoted.
    return header, _parse_csv_rows(text, separator if len(header[1]) > 1 else NO_SEPARATOR, header)


def _parse_csv_rows(text: str, separator: str, header: CellRow) -> Iterator[CellRow]:
    header_line, names = header
    reader = create_csv_reader(text, separator, skipped_lines=header_line)
    line = header_line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                message = f"more values than the header has; put quotes around text that holds “{separator}”"
                raise InvalidInputError(FieldError("", message, line))
            yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(FieldError("", f"a quoted value is not closed properly ({error})", line)) from None
