"""Formats tables in Markdown's pipe syntax, and splits them into passages.

A table stays a table because its first row may be data. Pairing that row with the others would state something false.
"""

import re
from collections.abc import Callable, Iterator, Sequence

_CELL_SEPARATOR = re.compile(r"(?<!\\)\|")
_DELIMITER_ROW = re.compile(r"\|(?: ?:?-+:? ?\|)+")
_MAX_HEADER_ROWS = 4
_MAX_LABEL_LENGTH = 100  # characters of a header cell, or of a row's first cell, that are repeated beside a long row

type TextSplitter = Callable[[str, int], Iterator[str]]


def format_table(rows: Sequence[Sequence[str]], header_row_count: int = 0) -> str:
    """Return `rows` without the empty ones. A row of one cell, such as a title, spans the table."""
    column_count = max(map(len, rows), default=0)
    lines = []
    for index, row in enumerate(rows, 1):
        cells = [" ".join(cell.split()).replace("|", r"\|") for cell in row]
        if any(cells):
            lines.append(_format_row(cells if len(cells) == 1 else cells + [""] * (column_count - len(cells))))
        if lines and index == header_row_count:
            lines.append(_format_row(["---"] * column_count))
    return "\n".join(lines)


def is_table(block: str) -> bool:
    return block.startswith("|") and all(line.startswith("|") and line.endswith("|") for line in block.split("\n"))


def split_table(
    table: str, max_length: int, is_anchor: Callable[[str], bool], split_text: TextSplitter
) -> Iterator[str]:
    """Yield parts of `table` that each repeat its first rows, and the latest spanning row. An anchor starts a part."""
    lines = table.split("\n")
    header_length = _count_header_lines(lines)
    header = lines[:header_length]
    body = lines[header_length:]
    if not body or any(len(cell) > _MAX_LABEL_LENGTH for line in header for cell in _parse_row(line)):
        for line in header:  # in full, since it is abbreviated wherever it is repeated
            if not _DELIMITER_ROW.fullmatch(line):
                yield from _split_row([], line, max_length, split_text)
        header = [_abbreviate_row(line) for line in header]
    is_multicolumn = any(len(_parse_row(line)) > 1 for line in header)
    context = header
    part: list[str] = []
    part_length = 0
    for line in body:
        if part and (is_anchor(line) or part_length + len(line) + 1 > max_length):
            yield "\n".join(part)
            part = []
        is_spanning = is_multicolumn and len(_parse_row(line)) == 1
        if not part:
            prefix = header if is_spanning else context
            part_length = len("\n".join(prefix))
            if part_length + len(line) + 1 > max_length:
                yield from _split_row(prefix, line, max_length, split_text)
            else:
                part = [*prefix]
        if part:
            part.append(line)
            part_length += len(line) + 1
        if is_spanning:
            context = [*header, _abbreviate_row(line)]
    if part:
        yield "\n".join(part)


def _count_header_lines(lines: list[str]) -> int:
    """Count the lines up to the delimiter row or, if there is none, up to the first that has several cells."""
    first_lines = list(enumerate(lines[: _MAX_HEADER_ROWS + 1], 1))
    delimiters = (count for count, line in first_lines if _DELIMITER_ROW.fullmatch(line))
    multicolumn_rows = (count for count, line in first_lines if len(_parse_row(line)) > 1)
    return next(delimiters, 0) or next(multicolumn_rows, 1)


def _split_row(context: list[str], line: str, max_length: int, split_text: TextSplitter) -> Iterator[str]:
    """Divide one row between columns. Each part keeps those columns of `context`, and the row's first cell."""
    context_rows = [_parse_row(context_line) for context_line in context]
    cells = _parse_row(line)
    key_columns = [0] if len(cells) > 1 and len(cells[0]) <= _MAX_LABEL_LENGTH else []

    def format_part(columns: list[int], last_cell: str | None = None) -> str:
        indexes = key_columns + columns
        rows = [
            row if len(row) == 1 or len(cells) == 1 else [row[index] if index < len(row) else "" for index in indexes]
            for row in context_rows
        ]
        values = [cells[index] for index in indexes]
        return "\n".join(map(_format_row, [*rows, values if last_cell is None else [*values[:-1], last_cell]]))

    columns: list[int] = []
    for index in range(len(key_columns), len(cells)):
        if columns and len(format_part([*columns, index])) > max_length:
            yield format_part(columns)
            columns = []
        if len(format_part([index])) <= max_length:
            columns.append(index)
        elif (available_length := max_length - len(format_part([index], ""))) >= _MAX_LABEL_LENGTH:
            yield from (format_part([index], chunk.strip()) for chunk in split_text(cells[index], available_length))
        else:  # the header leaves no space for a value
            yield from split_text(format_part([index]), max_length)
    if columns:
        yield format_part(columns)


def _abbreviate_row(line: str) -> str:
    cells = _parse_row(line)
    return _format_row([cell if len(cell) <= _MAX_LABEL_LENGTH else f"{cell[:_MAX_LABEL_LENGTH]}…" for cell in cells])


def _format_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _parse_row(line: str) -> list[str]:
    return [cell.strip() for cell in _CELL_SEPARATOR.split(line[1:-1])]
