"""Converts an HTML table to pipe syntax."""

from collections import defaultdict
from collections.abc import Callable

from lxml import etree  # type: ignore[import-untyped]

from crews.knowledge.pipe_tables import format_table

type Element = etree._Element

HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_MAX_COLUMN_SPAN = 100
_MAX_NESTING_CELL_LENGTH = 1000  # characters; a longer cell beside headings or inner tables is a region of the page


def is_data_table(table: Element) -> bool:
    """Return whether `table` holds data, as opposed to laying out the page."""
    rows = _list_rows(table)
    cells = [cell for row in rows for cell in row]
    multicolumn_row_count = sum(len(row) > 1 for row in rows)
    if not multicolumn_row_count:
        return False
    if any(cell.tag == "th" for cell in cells) or next(table.iterdescendants("table", *HEADING_TAGS), None) is None:
        return True
    longest_cell_length = max(len(" ".join("".join(cell.itertext()).split())) for cell in cells)
    return multicolumn_row_count > 1 and longest_cell_length <= _MAX_NESTING_CELL_LENGTH


def format_html_table(table: Element, read_cell: Callable[[Element], str]) -> str:
    """Return `table` in pipe syntax. A merged cell's text is repeated in each position that it covers."""
    rows = _list_rows(table)
    positions = defaultdict[int, dict[int, str]](dict)
    for row_index, row in enumerate(rows):
        column_index = 0
        for cell in row:
            while column_index in positions[row_index]:
                column_index += 1
            columns = range(column_index, column_index + (_get_span(cell, "colspan", _MAX_COLUMN_SPAN) or 1))
            texts = dict.fromkeys(columns, read_cell(cell))
            remaining_row_count = len(rows) - row_index
            row_span = _get_span(cell, "rowspan", remaining_row_count) or remaining_row_count  # 0 means all the rest
            for covered_index in range(row_index, row_index + row_span):
                positions[covered_index] |= texts
    column_count = max((max(texts, default=-1) + 1 for texts in positions.values()), default=0)
    grid = []
    for row_index, row in enumerate(rows):
        texts_in_row = [positions[row_index].get(index, "") for index in range(column_count)]
        is_spanning = len(row) == 1 and _get_span(row[0], "colspan", _MAX_COLUMN_SPAN) >= column_count
        grid.append(texts_in_row[:1] if is_spanning else texts_in_row)
    return format_table(grid, _count_header_rows(rows, grid))


def _list_rows(table: Element) -> list[list[Element]]:
    """Return the cells of each row, without those of inner tables. A `<tfoot>` comes last, as it is displayed."""
    rows = [row for row in table.iter("tr") if next(row.iterancestors("table")) is table]
    rows.sort(key=lambda row: row.getparent().tag == "tfoot")
    return [[cell for cell in row.iter("td", "th") if next(cell.iterancestors("tr")) is row] for row in rows]


def _count_header_rows(rows: list[list[Element]], grid: list[list[str]]) -> int:
    """Count the first rows that are marked as headers, or else those that a cell in a row of groups spans."""
    header_row_count = 0
    for index, row in enumerate(rows):
        if len(grid[index]) == 1 and not header_row_count:  # a title
            continue
        is_marked = all(cell.tag == "th" or cell.getparent().getparent().tag == "thead" for cell in row[1:] or row)
        if is_marked and len(grid[index]) > 1:
            header_row_count = index + 1
        elif not header_row_count and any(_get_span(cell, "colspan", _MAX_COLUMN_SPAN) > 1 for cell in row):
            has_groups = any(_get_span(cell, "rowspan", len(rows)) == 2 for cell in row) or not grid[index][0]
            return index + 2 if has_groups and index + 2 < len(rows) else 0
        else:
            break
    return header_row_count if header_row_count < len(rows) else 0


def _get_span(cell: Element, attribute: str, maximum: int) -> int:
    value = cell.get(attribute, "").strip()
    return min(int(value), maximum) if value.isdecimal() else 1
