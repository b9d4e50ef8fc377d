"""Recounting a board's counters from its tasks, and repairing those that differ."""

from collections import Counter

from django.db import transaction
from django.db.models import Count

from boards.budgets.usage import adjust_reserved_totals
from boards.cards.models.board import Board, BoardState
from boards.cards.models.task import Task, compute_status_counter_keys
from boards.engine.commit.task_cache import TaskCache
from crews.common.clock import get_current_time


def repair_counters(crew_id: int) -> list[str]:
    """Recount under the board's lock, store the true values, and return the names of the counters that were wrong."""
    task_cache = TaskCache()
    with transaction.atomic():
        (board,) = task_cache.lock_boards([crew_id], get_current_time())
        expected = _count_tasks(board)
        stored_values, expected_values = _get_counters(board.state), _get_counters(expected)
        wrong_names = sorted({name for name, _ in stored_values.items() ^ expected_values.items()})
        if wrong_names:
            board.state.counters = expected.counters
            board.state.reserved = expected.reserved
            board.state.reserved_unpriced_tokens = expected.reserved_unpriced_tokens
            task_cache.save_boards([board])
    return wrong_names


def _get_counters(state: BoardState) -> dict[str, int]:
    return {**state.counters, "reserved": state.reserved, "reserved_unpriced_tokens": state.reserved_unpriced_tokens}


def _count_tasks(board: Board) -> BoardState:
    """Return a state with the true counters of `board`. Finished tasks are many, so the database counts those."""
    tasks = Task.objects.filter(crew=board.crew_id)
    state = BoardState()
    counts = Counter[str]()
    for is_root in (True, False):
        finished = tasks.filter(finished_at__isnull=False, root__isnull=is_root)
        for status, task_count in finished.values_list("status").annotate(Count("pk")):
            counts.update(dict.fromkeys(compute_status_counter_keys(status, is_root), task_count))
    for task in tasks.filter(finished_at=None).defer("answer", "output", "handoffs").iterator():
        counts.update(task.compute_counter_keys())
        if task.run.reservation:
            adjust_reserved_totals(state, task.run.reservation, +1)
    state.counters = dict(+counts)
    return state
