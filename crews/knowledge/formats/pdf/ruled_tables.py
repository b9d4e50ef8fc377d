"""Finds tables whose cells are separated by drawn lines, called rules."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from ctypes import c_float, c_int
from itertools import islice, pairwise
from typing import NamedTuple

from pypdfium2 import PdfMatrix, PdfObject, PdfPage, raw

from crews.knowledge.formats.pdf.layout import Cell, PageTable, group_into_lines, is_multicolumn_prose
from crews.knowledge.formats.pdf.words import Word

_TOLERANCE = 3.0  # points; lines that are closer than this are one line
_MAX_SEGMENTS = 20_000  # on one page
_MAX_RULES = 500  # in one direction; a page with more is a drawing
_MAX_UNRULED_BODY_ROWS = 3  # a header, a body and a total, with no lines inside the body


class _Rule(NamedTuple):
    position: float  # y for a horizontal line, x for a vertical one
    start: float
    end: float

    def contains_coordinate(self, coordinate: float, tolerance: float = 0) -> bool:
        return self.start - tolerance <= coordinate <= self.end + tolerance


def find_ruled_tables(page: PdfPage, rotation: PdfMatrix, words: list[Word]) -> Iterator[PageTable]:
    """Yield a table of `words` for each grid of rules on `page`, starting with the shortest grid."""
    horizontals = list[_Rule]()
    verticals = list[_Rule]()
    for (x0, y0), (x1, y1) in islice(_read_segments(page, rotation), _MAX_SEGMENTS):
        if abs(y1 - y0) < 1 and abs(x1 - x0) > _TOLERANCE:
            horizontals.append(_Rule(y0, min(x0, x1), max(x0, x1)))
        elif abs(x1 - x0) < 1 and abs(y1 - y0) > _TOLERANCE:
            verticals.append(_Rule(x0, min(y0, y1), max(y0, y1)))
    horizontals = _merge_rules(horizontals)
    verticals = _merge_rules(verticals)
    if max(len(horizontals), len(verticals)) > _MAX_RULES:
        return
    for grid in sorted(_group_crossing_rules(horizontals, verticals), key=lambda candidate: _get_height(candidate[1])):
        if table := _build_ruled_table(*grid, words):
            used_indexes = {word.index for word in table.words}
            words = [word for word in words if word.index not in used_indexes]
            yield table


def _read_segments(page: PdfPage, rotation: PdfMatrix) -> Iterator[tuple[tuple[float, float], tuple[float, float]]]:
    """Yield the end points of each straight line segment on `page`, transformed by `rotation`."""
    x = c_float()
    y = c_float()
    for path in page.get_objects([raw.FPDF_PAGEOBJ_PATH], max_depth=1):
        if not _is_line_drawing(path):
            continue
        matrix = path.get_matrix().multiply(rotation)
        previous = None
        for index in range(raw.FPDFPath_CountSegments(path)):
            segment = raw.FPDFPath_GetPathSegment(path, index)
            raw.FPDFPathSegment_GetPoint(segment, x, y)
            point = matrix.on_point(x.value, y.value)
            if previous and raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_LINETO:
                yield previous, point
            previous = point


def _is_line_drawing(path: PdfObject) -> bool:
    """Accept a stroked path or a thin filled one. A wider fill is a background."""
    fill_mode = c_int()
    is_stroked = c_int()
    raw.FPDFPath_GetDrawMode(path, fill_mode, is_stroked)
    left, bottom, right, top = path.get_bounds()
    return bool(is_stroked.value) or min(right - left, top - bottom) <= _TOLERANCE


def _merge_rules(rules: list[_Rule]) -> list[_Rule]:
    """Give nearby rules one position, and join those that touch."""
    aligned: list[_Rule] = []
    for rule in sorted(rules):
        is_near = aligned and rule.position - aligned[-1].position <= _TOLERANCE
        aligned.append(rule._replace(position=aligned[-1].position) if is_near else rule)
    merged: list[_Rule] = []
    for rule in sorted(aligned):
        if merged and merged[-1].position == rule.position and merged[-1].contains_coordinate(rule.start, _TOLERANCE):
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, rule.end))
        else:
            merged.append(rule)
    return merged


def _group_crossing_rules(horizontals: list[_Rule], verticals: list[_Rule]) -> list[tuple[set[_Rule], set[_Rule]]]:
    """Return each connected grid of rules as a pair of its horizontal and vertical rules."""
    grids: list[tuple[set[_Rule], set[_Rule]]] = []
    for vertical in verticals:
        crossing = {
            rule
            for rule in horizontals
            if rule.contains_coordinate(vertical.position, _TOLERANCE)
            and vertical.contains_coordinate(rule.position, _TOLERANCE)
        }
        grid = (crossing, {vertical})
        for connected in [candidate for candidate in grids if candidate[0] & crossing]:
            grids.remove(connected)
            grid = (grid[0] | connected[0], grid[1] | connected[1])
        if crossing:
            grids.append(grid)
    return grids


def _get_height(verticals: set[_Rule]) -> float:
    return max(rule.end - rule.start for rule in verticals)


def _list_boundaries(rules: set[_Rule], crossing_rules: set[_Rule]) -> list[float]:
    """Return the positions of `rules` and, where a table has no outer border, the ends of `crossing_rules`."""
    positions = sorted({rule.position for rule in rules})
    start = min(rule.start for rule in crossing_rules)
    end = max(rule.end for rule in crossing_rules)
    if start < positions[0] - 2 * _TOLERANCE:
        positions.insert(0, start)
    if end > positions[-1] + 2 * _TOLERANCE:
        positions.append(end)
    return positions


def _find_span(boundaries: list[float], rules: Iterable[_Rule], coordinate: float, cross_coordinate: float) -> range:
    """Return the indexes of the rows or columns that lie between the nearest rules on either side of a point."""
    positions = [rule.position for rule in rules if rule.contains_coordinate(cross_coordinate)]
    start = max((position for position in positions if position < coordinate), default=boundaries[0])
    end = min((position for position in positions if position >= coordinate), default=boundaries[-1])
    return range(bisect_left(boundaries, start), bisect_left(boundaries, end))


def _build_ruled_table(horizontals: set[_Rule], verticals: set[_Rule], words: list[Word]) -> PageTable | None:
    """Assign `words` to the cells of a grid, or return None if the result is not a table."""
    x_boundaries = _list_boundaries(verticals, horizontals)
    y_boundaries = _list_boundaries(horizontals, verticals)
    if len(x_boundaries) < 3 or len(y_boundaries) < 2:
        return None
    cells = defaultdict[tuple[int, int], Cell](list)
    for word in words:
        if x_boundaries[0] < word.center_x < x_boundaries[-1] and y_boundaries[0] < word.center_y < y_boundaries[-1]:
            for row_index in _find_span(y_boundaries, horizontals, word.center_y, word.center_x):
                for column_index in _find_span(x_boundaries, verticals, word.center_x, word.center_y):
                    cells[row_index, column_index].append(word)
    rows = [
        [cells[row, column] for column in range(len(x_boundaries) - 1)]
        for row in reversed(range(len(y_boundaries) - 1))
    ]
    rows = [row for row in rows if any(row)]
    if len(rows) <= _MAX_UNRULED_BODY_ROWS:
        rows = [line for row in rows for line in _split_unruled_rows(row)]
        if is_multicolumn_prose(rows):
            return None
    return PageTable(list(pairwise(x_boundaries)), rows) if any(map(_has_several_cells, rows)) else None


def _split_unruled_rows(row: list[Cell]) -> list[list[Cell]]:
    """Divide `row` at each line of text if several lines cross its cells, as the items in an invoice's body do."""
    lines = [{word.index for word in line} for line in group_into_lines(word for cell in row for word in cell)]
    line_rows = [[[word for word in cell if word.index in line] for cell in row] for line in lines]
    return line_rows if sum(map(_has_several_cells, line_rows)) > 1 else [row]


def _has_several_cells(row: list[Cell]) -> bool:
    return len({cell[0].index for cell in row if cell}) > 1
