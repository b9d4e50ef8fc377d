"""Selects the tasks that a board shows: one page of each column, in a fixed number of queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db.models import Q, QuerySet

from boards.cards.choices import COLUMNS
from boards.cards.models.board import Board
from boards.cards.models.task import Task
from boards.kanban.filters import BoardFilters
from boards.reporting.history.search import build_unindexed_crew_filter, search_tasks

COLUMN_PAGE_SIZE = 30
COLLAPSED_COLUMN_SIZE = 8
# How many finished tasks a filter with no index reads at a time, so that a long history can't slow the board.
MAX_SCANNED_TASKS = 2000
MAX_COLUMN_COUNT = 1000
_COLUMN_TITLES = {"todo": "To Do", "in_progress": "In Progress", "done": "Done"}


@dataclass(frozen=True)
class BoardColumn:
    name: str
    title: str
    count: int
    is_capped: bool  # there may be more than `count`
    revisions: dict[UUID, int]  # by task id, in display order
    previous_url: str | None  # the query strings of the adjacent pages
    next_url: str | None
    scan_cutoff: datetime | None  # set if every match so far is shown, and older tasks have not been scanned


def load_columns(board: Board, filters: BoardFilters, own_tasks: QuerySet[Task] | None) -> list[BoardColumn]:
    """Return the three columns of `board`, with the root tasks that match `filters`.

    `own_tasks` limits the columns to a submitter's tasks. It is None for staff, whose counts come from the board's
    counters.
    """
    matches = search_tasks(filters.q, [board]) if filters.q else None
    condition = filters.condition & (matches.build_condition() if matches else Q())
    is_selective = own_tasks is not None or bool(matches and matches.is_selective)
    roots = (Task.objects if own_tasks is None else own_tasks).filter(root=None)
    in_crew = roots.filter(build_unindexed_crew_filter([board.crew_id]) if is_selective else Q(crew=board.crew_id))
    finished = in_crew.filter(finished_at__isnull=False)
    scan_cutoff = None
    if not is_selective and (candidate_ids := filters.get_finished_candidate_ids(board)) is not None:
        finished = roots.filter(
            build_unindexed_crew_filter([board.crew_id]), pk__in=candidate_ids, finished_at__isnull=False
        )
        is_selective = True
    finished = finished.filter(Q(finished_at__lt=filters.before) if filters.before else Q())
    finished = finished.order_by("-finished_at", "-number")
    if condition and not is_selective and (scan_cutoff := _get_scan_cutoff(finished)):
        finished = finished.filter(finished_at__gte=scan_cutoff)
    has_counter = own_tasks is None and not condition
    unfinished = in_crew.filter(condition, finished_at=None)
    return [
        *(_build_column(board, filters, name, unfinished, has_counter) for name in ("todo", "in_progress")),
        _build_column(board, filters, "done", finished.filter(condition), has_counter, scan_cutoff),
    ]


def _get_scan_cutoff(finished: QuerySet[Task]) -> datetime | None:
    """Return the finish time of the last task within `MAX_SCANNED_TASKS`, or None if `finished` has no more."""
    finish_times = list(finished.values_list("finished_at", flat=True)[MAX_SCANNED_TASKS - 1 : MAX_SCANNED_TASKS + 1])
    return finish_times[0] if len(finish_times) == 2 else None


def _build_column(
    board: Board,
    filters: BoardFilters,
    name: str,
    tasks: QuerySet[Task],
    has_counter: bool,
    scan_cutoff: datetime | None = None,
) -> BoardColumn:
    """Build the page of the column `name` that `filters` selects. With `has_counter`, the count needs no query."""
    page: int | None = getattr(filters, name)
    start = ((page or 1) - 1) * COLUMN_PAGE_SIZE
    end = start + (COLLAPSED_COLUMN_SIZE if name == "done" and not page else COLUMN_PAGE_SIZE)
    if name == "done":
        rows = list(tasks.values_list("pk", "revision")[start : end + 1])
    else:
        statuses = [status for status in COLUMNS[name] if board.get_counter(f"status:{status}")]
        rows = _list_by_queue_order(tasks, statuses, end + 1)[start:]
        tasks = tasks.filter(status__in=COLUMNS[name])
    has_more = start + len(rows) > end
    is_resumed = name == "done" and filters.before is not None
    if has_counter:
        count = board.get_counter(f"column:{name}")
    else:
        count = tasks.order_by()[:MAX_COLUMN_COUNT].count() if has_more or start else len(rows)
    previous_url = next_url = None
    if page and page > 1:
        previous_url = filters.build_query_string(**{name: page - 1})
    elif name == "done" and (page or is_resumed):
        previous_url = filters.build_query_string(done=None, before=None)
    if has_more:
        next_url = filters.build_query_string(**{name: end // COLUMN_PAGE_SIZE + 1})
    elif scan_cutoff:
        next_url = filters.build_query_string(done=1, before=scan_cutoff.isoformat())
    is_capped = not has_counter and (count >= MAX_COLUMN_COUNT or bool(scan_cutoff) or is_resumed)
    revisions = dict(rows[: end - start])
    shown_cutoff = None if has_more else scan_cutoff
    return BoardColumn(name, _COLUMN_TITLES[name], count, is_capped, revisions, previous_url, next_url, shown_cutoff)


def _list_by_queue_order(tasks: QuerySet[Task], statuses: Sequence[str], limit: int) -> list[tuple[UUID, int]]:
    """Return the id and the revision of the first `limit` of `tasks` that have one of `statuses`.

    Each status is queried separately: the index is ordered within a status, so one query would sort every row.
    """
    ordered = tasks.order_by("queue_order").values_list("queue_order", "pk", "revision")
    rows = sorted(row for status in statuses for row in ordered.filter(status=status)[:limit])
    return [(pk, revision) for _, pk, revision in rows[:limit]]
