"""The CSV dialect and file signatures that table imports and knowledge documents share.

Both choose a separator from the same samples. An import looks for its expected header, and a document, which has none,
for rows of equal width.
"""

import csv
import io
from itertools import islice
from typing import Any

from crews.common.tabular.types import CellRow

ZIP_SIGNATURE = b"PK\x03\x04"  # .xlsx and .docx
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls, .doc, and any Office file that has a password
NO_SEPARATOR = "\x1f"  # a control character, with which each line is read as a single column
_SEPARATORS = "\t;|,"  # a tie goes to the first, since prose is most likely to contain a comma
_MAX_SAMPLE_LENGTH = 200_000


def create_csv_reader(text: str, separator: str, skipped_lines: int = 0, strict: bool = True) -> Any:
    """Return a `csv.reader` of `text`, after its first `skipped_lines`. With `strict`, bad quoting is an error."""
    lines = io.StringIO(text, newline="")
    for _ in range(skipped_lines):
        lines.readline()
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def sample_rows_by_separator(text: str, row_count: int) -> dict[str, list[CellRow]]:
    """Return the first `row_count` rows of `text` for each candidate separator, each with its last line's number."""
    samples = {}
    for separator in _SEPARATORS:
        reader = create_csv_reader(text[:_MAX_SAMPLE_LENGTH], separator, strict=False)
        samples[separator] = [(reader.line_num, cells) for cells in islice(reader, row_count)]
    return samples
