"""Finds tables whose columns are marked only by the alignment of their text."""

import re
from collections.abc import Iterator
from itertools import pairwise

from crews.knowledge.formats.pdf.layout import (
    Cell,
    Interval,
    PageTable,
    find_overlapping_columns,
    group_into_lines,
    is_multicolumn_prose,
)
from crews.knowledge.formats.pdf.words import Word

# Both are multiples of the text's height.
_MIN_COLUMN_GAP = 0.75
_MAX_ROW_GAP = 2.5
_MIN_COLUMN_GAP_CHARACTERS = 1.4  # in a monospaced font, an ordinary space is as wide as a character
_MAX_IRREGULAR_FRACTION = 0.25  # of a table's cells or columns; with more, the gaps only happen to line up
_MAX_MARGIN_LINE_FRACTION = 0.6  # of a table's rows that fill only the first column; with more, it is ordinary text
_MIN_JUSTIFIED_WORDS = 6
_LIST_MARKER = re.compile(r"[•◦▪■●○·*–\-\uf000-\uf8ff]|\(?(?:\d{1,2}|[a-z]|[ivx]{1,4})[.)]")

type Line = list[Cell]  # from left to right, with no blank cells


def find_aligned_tables(words: list[Word]) -> Iterator[PageTable]:
    """Yield the tables that the horizontal alignment of `words` implies."""
    for lines in _group_tabular_lines([_split_at_gaps(line) for line in group_into_lines(words)]):
        while lines and len(lines[-1]) == 1 and _is_outside_table(lines[-1], lines[:-1]):
            lines.pop()
        if sum(len(line) > 1 for line in lines) > 1 and (table := _build_aligned_table(lines)):
            yield table


def _get_interval(cell: Cell) -> Interval:
    return cell[0].left, cell[-1].right


def _split_at_gaps(words: list[Word]) -> Line:
    """Split the `words` of one line into cells, at gaps that are wide enough to separate columns."""
    if _is_justified_prose(words):
        return [words]
    cells = [[words[0]]]
    for previous, word in pairwise(words):
        is_list_marker = previous is words[0] and _LIST_MARKER.fullmatch("".join(previous.glyphs))
        if _is_column_gap(previous, word) and not is_list_marker:
            cells.append([])
        cells[-1].append(word)
    return cells


def _is_column_gap(previous: Word, word: Word) -> bool:
    gap = word.left - previous.right
    if gap <= _MIN_COLUMN_GAP * max(previous.height, word.height):
        return False
    character_width = (word.right - previous.left - gap) / (len(previous.glyphs) + len(word.glyphs))
    return gap > _MIN_COLUMN_GAP_CHARACTERS * character_width


def _is_justified_prose(words: list[Word]) -> bool:
    """Check for a line of mostly lowercase words whose spaces were all stretched to one width."""
    if len(words) < _MIN_JUSTIFIED_WORDS:
        return False
    gaps = [word.left - previous.right for previous, word in pairwise(words)]
    is_evenly_spaced = max(gaps) < min(1.5 * min(gaps), 2 * words[0].height)
    return is_evenly_spaced and sum(word.glyphs[0].islower() for word in words) > len(words) / 2


def _group_tabular_lines(lines: list[Line]) -> Iterator[list[Line]]:
    """Yield runs of lines that start with one of several cells, and end at a wide gap or at a line of prose."""
    run: list[Line] = []
    last_tabular_line: Line = []
    for line in lines:
        if run:
            above = run[-1][0][0]
            word = line[0][0]
            is_distant = above.bottom - word.top > _MAX_ROW_GAP * max(above.height, word.height)
            columns = list(map(_get_interval, last_tabular_line))
            is_prose = len(line) == 1 and len(find_overlapping_columns(columns, _get_interval(line[0]))) > 1
            if is_distant or is_prose:
                yield run
                run = []
        if len(line) > 1:
            last_tabular_line = line
        if run or len(line) > 1:
            run.append(line)
    yield run


def _is_outside_table(line: Line, lines_above: list[Line]) -> bool:
    """Check whether a last `line` of one cell starts at the left margin, where it needs no column to be understood."""
    return line[0][0].left < min(above[0][-1].right for above in lines_above)


def _build_aligned_table(lines: list[Line]) -> PageTable | None:
    """Arrange `lines` in columns, or return None if they are too irregular to be a table."""
    columns = _find_columns(lines)
    rows: list[list[Cell]] = []
    spanning_count = 0
    for line in lines:
        row: list[Cell] = [[] for _ in columns]
        for cell in line:
            indexes = find_overlapping_columns(columns, _get_interval(cell))
            spanning_count += len(indexes) > 1
            if not indexes:  # it has no width, so its position can't be trusted
                return None
            for index in indexes[:1] if rows else indexes:  # only a header stands for each column that it spans
                row[index] += cell
        rows.append(row)
    is_irregular = spanning_count > _MAX_IRREGULAR_FRACTION * sum(map(len, lines))
    if len(columns) < 2 or is_irregular or is_multicolumn_prose(rows):
        return None
    if sum(not any(row[1:]) for row in rows) > _MAX_MARGIN_LINE_FRACTION * len(rows):
        return None
    table = PageTable(columns, rows)
    _merge_offset_headers(table)
    stray_column_count = sum(
        not column[0] and sum(map(bool, column)) == 1 for column in list(zip(*rows, strict=True))[1:]
    )
    return table if stray_column_count <= _MAX_IRREGULAR_FRACTION * len(table.columns) else None


def _find_columns(lines: list[Line]) -> list[Interval]:
    """Grow columns from the narrowest cells, so that a cell which spans two columns does not join them."""
    columns: list[Interval] = []
    intervals = [_get_interval(cell) for line in lines for cell in line]
    for left, right in sorted(intervals, key=lambda interval: interval[1] - interval[0]):
        match find_overlapping_columns(columns, (left, right)):
            case []:
                columns.append((left, right))
            case [index]:
                columns[index] = (min(left, columns[index][0]), max(right, columns[index][1]))
    return sorted(columns)


def _merge_offset_headers(table: PageTable) -> None:
    """Join values with no header to a neighbouring header with no values, as when their alignments differ."""
    index = 0
    while index < len(table.columns) - 1:
        header, *body = table.rows
        contents = {
            (bool(header[column_index]), any(row[column_index] for row in body)) for column_index in (index, index + 1)
        }
        is_row_name_column = index == 0 and not header[0]
        if contents == {(True, False), (False, True)} and not is_row_name_column:
            table.columns[index : index + 2] = [(table.columns[index][0], table.columns[index + 1][1])]
            for row in table.rows:
                row[index : index + 2] = [row[index] + row[index + 1]]
        index += 1
