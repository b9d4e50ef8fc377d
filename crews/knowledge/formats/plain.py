"""Readers for plain text and CSV."""

import csv
import json
import re
from collections import Counter

from crews.common.tabular.csv_format import (
    NO_SEPARATOR,
    OLE_SIGNATURE,
    ZIP_SIGNATURE,
    create_csv_reader,
    sample_rows_by_separator,
)
from crews.common.tabular.types import CellRow
from crews.knowledge.pipe_tables import format_table
from crews.knowledge.sections import DocumentErrorCode, Outline, UnreadableDocumentError, collapse_whitespace

_UNDERLINED_HEADING = re.compile(r"(?:[=\-~^*]{3,}\n)?(\S.{0,119})\n([=\-~^*])\2{2,}(?:\n|$)")
_SAMPLE_ROW_COUNT = 50


def decode_text(content: bytes) -> str:
    """Decode `content` and normalize its line endings. Raise `UnreadableDocumentError` for a known binary format."""
    if content.startswith((ZIP_SIGNATURE, OLE_SIGNATURE, b"%PDF-", b"\x1f\x8b", b"{\\rtf")):
        raise UnreadableDocumentError(
            DocumentErrorCode.UNSUPPORTED, "it is not the plain text that its name says; export it as text"
        )
    lines = content.decode(json.detect_encoding(content)).replace("\ufeff", "").rstrip("\x1a\x00").splitlines()
    return "\n".join(line.rstrip() for line in lines)


def read_text(content: bytes, outline: Outline) -> None:
    """Add the paragraphs of `content` to `outline`, treating an underlined line as a heading."""
    underline_characters: list[str] = []  # the order of first use determines the heading levels
    for paragraph in re.split(r"\n{2,}", decode_text(content).strip("\n")):
        if title := _UNDERLINED_HEADING.match(paragraph):
            if title[2] not in underline_characters:
                underline_characters.append(title[2])
            outline.add_heading(underline_characters.index(title[2]), title[1])
        outline.add_block(paragraph[title.end() if title else 0 :])


def read_csv(content: bytes, outline: Outline) -> None:
    """Add the CSV in `content` to `outline` as one table, detecting its separator and its header row."""
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    text = re.sub(r"\Asep=.\n", "", decode_text(content))  # Excel's hint
    samples = sample_rows_by_separator(text, _SAMPLE_ROW_COUNT)
    scores = {separator: _score_sample(sample) for separator, sample in samples.items()}
    separator = max(scores, key=lambda candidate: scores[candidate])
    rows = _parse_csv_rows(text, separator if scores[separator][0] else NO_SEPARATOR)
    # Above the header there may be a title, and the header of a column of row names may be blank.
    filled_counts = [sum(map(bool, row[1:])) for row in rows[:_SAMPLE_ROW_COUNT]]
    start = filled_counts.index(max(filled_counts)) if any(filled_counts) else len(rows)
    if 0 < start < len(rows) and len(rows[0]) == len(rows[start]) and filled_counts[0] * 2 >= filled_counts[start]:
        start = 0  # a first row that has blank cells
    # A row of column groups stands above the header, and leaves the column of row names blank.
    has_groups = 0 < start < len(rows) and not rows[start - 1][0]
    if has_groups:
        start -= 1
    for row in rows[:start]:
        outline.add_block(" | ".join(row).rstrip(" |"))
    if table := rows[start:]:
        column_count = max(index for row in table for index, cell in enumerate(row, 1) if cell)
        table = [(row + [""] * column_count)[:column_count] for row in table]
        # A lone first row may or may not be a header, so it is not marked as one.
        outline.add_block(format_table(table, header_row_count=2 if has_groups else 0))


def _parse_csv_rows(text: str, separator: str) -> list[list[str]]:
    reader = create_csv_reader(text, separator)
    try:
        return [cells for row in reader if any(cells := [collapse_whitespace(cell) for cell in row])]
    except csv.Error:
        raise UnreadableDocumentError(
            DocumentErrorCode.DAMAGED, f"a quoted value is not closed properly, by line {reader.line_num}"
        ) from None


def _score_sample(sample: list[CellRow]) -> tuple[int, int]:
    """Return how many rows of `sample` are split to one width, and that width; zeros unless half of them are split."""
    rows = [cells for _, cells in sample if any(map(collapse_whitespace, cells))]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max((count, width) for width, count in widths.items()) if widths.total() * 2 >= len(rows) > 0 else (0, 0)
