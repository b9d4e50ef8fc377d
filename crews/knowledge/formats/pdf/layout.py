"""The types and helpers that aligned and ruled table detection share."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import median

from crews.knowledge.formats.pdf.words import Word

type Interval = tuple[float, float]  # left and right
type Cell = list[Word]


@dataclass
class PageTable:
    columns: list[Interval]
    rows: list[list[Cell]]
    """From the top, each with one cell for each column. A merged cell appears in every position that it covers."""

    @property
    def words(self) -> list[Word]:
        return [word for row in self.rows for cell in row for word in cell]


def group_into_lines(words: Iterable[Word]) -> list[list[Word]]:
    """Group `words` by their vertical position, from the top. Each line is sorted from the left."""
    lines: list[list[Word]] = []
    for word in sorted(words, key=attrgetter("center_y"), reverse=True):
        if lines and lines[-1][0].center_y - word.center_y < max(lines[-1][0].height, word.height) * 0.4:
            lines[-1].append(word)
        else:
            lines.append([word])
    return [sorted(line, key=attrgetter("left")) for line in lines]


def find_overlapping_columns(columns: list[Interval], interval: Interval) -> list[int]:
    return [index for index, (left, right) in enumerate(columns) if left < interval[1] and interval[0] < right]


def is_multicolumn_prose(rows: list[list[Cell]]) -> bool:
    """Return whether `rows` are columns of running text: long lines that are drawn one column after another."""
    filled_rows = [filled for row in rows if len(filled := [cell for cell in row if cell]) > 1]
    backward_jump_count = sum(
        min(cell[0].index for cell in below) < max(cell[0].index for cell in above)
        for above, below in pairwise(filled_rows)
    )
    if backward_jump_count <= 0.7 * (len(filled_rows) - 1):
        return False
    word_counts = ([len(cell) for cell in column if cell] for column in zip(*rows, strict=True))
    return any(counts and median(counts) >= 4 for counts in word_counts)
