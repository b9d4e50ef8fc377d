"""Merging the changes that a commit made before it held a board's lock with those that other processes committed."""

from copy import deepcopy
from dataclasses import fields, replace
from datetime import datetime

from boards.budgets.daily import is_within_daily_limits
from boards.cards.models.board import Board, BoardState

# The changes of two commits to these fields add up. A transition reads them only to check a limit.
_ADDITIVE_FIELDS = ("spent", "reserved", "unpriced_tokens", "reserved_unpriced_tokens", "preemption_count")
# These have rules of their own in `merge_board`.
_MERGED_FIELDS = ("counters", "last_number", "last_assignees")
# Any change to one of the others could have altered a decision, including any field that is added later.
_EXCLUSIVE_FIELDS = tuple(
    field.name for field in fields(BoardState) if field.name not in (*_ADDITIVE_FIELDS, *_MERGED_FIELDS)
)


class StaleStateError(BaseException):
    """The rows that a commit used before taking the lock have changed, so it must start again with the lock.

    It may be raised by any query inside a transition. Like a cancellation, it passes through `except Exception`.
    """


def copy_board_state(state: BoardState) -> BoardState:
    return replace(
        state, counters=dict(state.counters), **{name: deepcopy(getattr(state, name)) for name in _EXCLUSIVE_FIELDS}
    )


def merge_board(board: Board, base: BoardState, stored: BoardState, stored_wake_at: datetime | None) -> None:
    """Add to `board`, whose state began as `base`, the changes from `base` to `stored`.

    Raise `StaleStateError` unless the result is one that holding the lock throughout could have given.
    """
    state = board.state
    if any(not getattr(state, name) == getattr(base, name) == getattr(stored, name) for name in _EXCLUSIVE_FIELDS):
        raise StaleStateError
    if base.last_number not in (state.last_number, stored.last_number):
        raise StaleStateError
    state.last_number = max(state.last_number, stored.last_number)
    state.last_assignees = stored.last_assignees  # used only under the lock
    for name in _ADDITIVE_FIELDS:
        setattr(state, name, max(getattr(stored, name) + (getattr(state, name) - getattr(base, name)), 0))
    for key in {key for key, _ in stored.counters.items() ^ base.counters.items()}:
        board.adjust_counters([key], stored.counters.get(key, 0) - base.counters.get(key, 0))
    if stored_wake_at:
        board.schedule_wakeup(stored_wake_at)
    if not is_within_daily_limits(board):
        raise StaleStateError
