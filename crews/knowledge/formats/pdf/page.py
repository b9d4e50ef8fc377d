"""Reads the lines and tables of a PDF page in reading order."""

from dataclasses import dataclass
from itertools import groupby

from pypdfium2 import PdfPage

from crews.knowledge.formats.pdf.aligned_tables import find_aligned_tables
from crews.knowledge.formats.pdf.bidi import count_rtl_word_surplus
from crews.knowledge.formats.pdf.layout import Cell, Interval, PageTable, find_overlapping_columns, group_into_lines
from crews.knowledge.formats.pdf.ruled_tables import find_ruled_tables
from crews.knowledge.formats.pdf.words import PageText
from crews.knowledge.pipe_tables import format_table

_PAGE_END_FRACTION = 0.2  # of the page's height; a table that reaches this far down may continue on the next page
_MAX_RUNNING_HEADER_LINES = 1


@dataclass(frozen=True)
class _OpenTable:
    """A table that reached the bottom of its page."""

    columns: list[Interval]
    first_row: list[str]


class PageReader:
    """Reads the pages of one document in order, so that a table which continues on the next keeps its columns."""

    def __init__(self) -> None:
        self._open_table: _OpenTable | None = None

    def read_page(self, page: PdfPage) -> str:
        """Return the page's lines. Each table is in pipe syntax, between blank lines."""
        text = PageText(page.get_textpage())
        tables = _find_tables(page, text)
        table_indexes = {word.index: index for index, table in enumerate(tables) for word in table.words}
        continued_table = self._open_table
        self._open_table = None
        lines: list[str] = []
        pending_tables = dict(enumerate(tables))
        groups = groupby(text.words, lambda word: (table_indexes.get(word.index, -1), word.line_number))
        for (table_index, _), words in groups:
            if table_index < 0:
                lines.append(text.join_words(list(words)))
            elif table := pending_tables.pop(table_index, None):
                is_at_top = table_index == 0 and _count_lines_above(table, text) <= _MAX_RUNNING_HEADER_LINES
                columns, rows = _read_rows(table, text, continued_table if is_at_top else None)
                if _is_at_page_end(table, page, text):
                    self._open_table = _OpenTable(columns, rows[0])
                lines.append(f"\n{_format_rows(rows, text.is_rtl)}\n")
        return "\n".join(lines)


def _find_tables(page: PdfPage, text: PageText) -> list[PageTable]:
    """Return the tables from the top of the page down."""
    words = [word for word in text.words if word.is_upright]
    tables = list(find_ruled_tables(page, text.rotation, words))
    used_indexes = {word.index for table in tables for word in table.words}
    tables += find_aligned_tables([word for word in words if word.index not in used_indexes])
    return sorted(tables, key=lambda table: -table.words[0].top)


def _count_lines_above(table: PageTable, text: PageText) -> int:
    top = max(word.top for word in table.words)
    return len(group_into_lines(word for word in text.words if word.center_y > top))


def _is_at_page_end(table: PageTable, page: PdfPage, text: PageText) -> bool:
    _, bottom, _, top = text.rotation.on_rect(*page.get_bbox())
    return bool(min(word.bottom for word in table.words) < bottom + _PAGE_END_FRACTION * (top - bottom))


def _read_rows(
    table: PageTable, text: PageText, continued_table: _OpenTable | None
) -> tuple[list[Interval], list[list[str]]]:
    """Return the columns and rows of `table`. If it lines up with `continued_table`, that one's first row leads."""
    rows = [[_read_pdf_cell(cell, text) for cell in row] for row in table.rows]
    if continued_table is None:
        return table.columns, rows
    columns = continued_table.columns
    first_row = continued_table.first_row
    # Narrowed, since the columns of a ruled table touch.
    matches = [find_overlapping_columns(columns, (left + 1, right - 1)) for left, right in table.columns]
    indexes = [match[0] for match in matches if len(match) == 1]
    if len(set(indexes)) < len(table.columns):
        return table.columns, rows
    rows = [[row[indexes.index(index)] if index in indexes else "" for index in range(len(columns))] for row in rows]
    return columns, rows if rows[0] == first_row else [first_row, *rows]


def _read_pdf_cell(cell: Cell, text: PageText) -> str:
    return " ".join(text.join_words(line) for line in group_into_lines(cell))


def _format_rows(rows: list[list[str]], is_rtl_page: bool) -> str:
    rtl_surplus = count_rtl_word_surplus(" ".join(rows[0]))
    is_rtl = rtl_surplus > 0 if rtl_surplus else is_rtl_page
    return format_table([row[::-1] for row in rows] if is_rtl else rows)
