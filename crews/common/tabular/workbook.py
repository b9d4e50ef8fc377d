"""The cells of an .xlsx workbook, as text."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from crews.common.exceptions import FieldError, InvalidInputError, PayloadTooLargeError
from crews.common.tabular.types import CellRow
from crews.common.tabular.values import SPREADSHEET_PRECISION

MAX_UNPACKED_BYTES = 50 * 2**20
MAX_CELL_COUNT = 5_000_000  # blank cells count, since a few bytes can address a distant one
MAX_CHARACTER_COUNT = 100_000_000  # a shared string is stored once, and can fill any number of cells
_MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNCALCULATED_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="str")[^<>]*><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_sheets(content: bytes, sheet_name: str | None) -> dict[str, list[CellRow]]:
    """Return the non-empty rows of `sheet_name`. If there is no such sheet, return those of every visible sheet."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            workbook = load_workbook(_unpack_archive(content), read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in workbook.worksheets if sheet.title == sheet_name]
            sheets = sheets or [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            reader = _SheetReader()
            return {sheet.title: list(reader.read_rows(sheet)) for sheet in sheets}
    except InvalidInputError:
        raise
    except Exception as error:  # for a damaged file, zipfile and openpyxl raise many unrelated types
        message = f"the file is damaged, or is not an .xlsx workbook ({type(error).__name__})"
        raise InvalidInputError(FieldError("", message)) from None


def _unpack_archive(content: bytes) -> io.BytesIO:
    """Copy the XML parts to an uncompressed archive. Bytes are counted as read, since declared sizes can be false."""
    unpacked = io.BytesIO()
    remaining_bytes = MAX_UNPACKED_BYTES
    with ZipFile(io.BytesIO(content)) as source, ZipFile(unpacked, "w") as target:
        for member in source.infolist():
            if member.filename.endswith((".xml", ".rels")) and member.compress_type in (ZIP_STORED, ZIP_DEFLATED):
                with source.open(member) as file:
                    part = file.read(remaining_bytes + 1)
                remaining_bytes -= len(part)
                if remaining_bytes < 0:
                    message = f"the workbook unpacks to over {MAX_UNPACKED_BYTES // 2**20} MB; save it as CSV"
                    raise PayloadTooLargeError(FieldError("", message))
                target.writestr(member.filename, part)
    return unpacked


class _SheetReader:
    """Applies the limits on cells and characters across all the sheets of one workbook."""

    def __init__(self) -> None:
        self._cell_count = 0
        self._character_count = 0

    def read_rows(self, sheet: Any) -> Iterator[CellRow]:
        with sheet._get_source() as source:  # in read-only mode, openpyxl exposes neither merges nor formulas
            xml = source.read()
        if formula := _UNCALCULATED_FORMULA.search(xml):
            message = f"the formula in column {formula[1].decode()} has no value; open the workbook and save it again"
            raise InvalidInputError(FieldError("", message, int(formula[2])))
        merged_columns = self._find_merged_columns(xml)
        sheet.reset_dimensions()  # some exporters declare the size of every sheet as A1
        previous: list[str] = []
        for line, row in enumerate(sheet.iter_rows(), 1):
            cells = [_format_cell(cell) for cell in row]
            for column in merged_columns.get(line, ()):
                if column < len(previous):
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = previous[column]
            self._count_cells(len(cells) + 1, sum(map(len, cells)))
            if any(cells):
                yield line, cells
            previous = cells

    def _find_merged_columns(self, xml: bytes) -> dict[int, list[int]]:
        """Return, by line, the indexes of the columns whose cell is merged with the one above it."""
        merged_columns = defaultdict[int, list[int]](list)
        for reference in _MERGED_RANGE.findall(xml):
            first_column, first_line, _, last_line = (bound or 1 for bound in range_boundaries(reference.decode()))
            self._count_cells(abs(last_line - first_line))
            for line in range(first_line + 1, last_line + 1):
                merged_columns[line].append(first_column - 1)
        return merged_columns

    def _count_cells(self, cell_count: int, character_count: int = 0) -> None:
        self._cell_count += cell_count
        self._character_count += character_count
        if self._cell_count > MAX_CELL_COUNT or self._character_count > MAX_CHARACTER_COUNT:
            message = f"the workbook has over {MAX_CELL_COUNT:,} cells or {MAX_CHARACTER_COUNT:,} characters; split it"
            raise PayloadTooLargeError(FieldError("", message))


def _format_cell(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return unescape(value)
        case bool():
            return str(value).lower()
        case int() | float():
            text = f"{value:.{SPREADSHEET_PRECISION}G}"  # scientific notation if digits were lost
            is_zero_padded = text.isdecimal() and re.fullmatch("0{2,30}", cell.number_format)
            return text.zfill(len(cell.number_format)) if is_zero_padded else text
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
    return str(value)
