"""A crew's daily budget: `daily_cost` for model calls with a known price, and `daily_tokens` for the others."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

from boards.cards.models.board import Board
from boards.cards.values import Reason
from boards.notifications.outbox import enqueue_notification

log = logging.getLogger(__name__)

_IN_FLIGHT_DELAY = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class _DailyLimit:
    setting: str
    maximum: float
    used: float
    reserved: float
    needed: float

    def format_usage(self) -> str:
        if self.setting == "daily_cost":
            return f"The crew has spent ${self.used:,.2f} of its daily_cost of ${self.maximum:,g}"
        return f"The crew has used {self.used:,} of its daily_tokens of {self.maximum:,} on models with no known price"

    def format_need(self) -> str:
        return f"cost ${self.needed:,.4f}" if self.setting == "daily_cost" else f"use {self.needed:,}"


def get_daily_wait(board: Board, cost: float | None, token_count: int) -> tuple[datetime, Reason] | None:
    """Return until when, and why, a call must wait for the daily budget, or None if it may start.

    `token_count` is the most that the call can use, and `cost` its maximum price, or None if the price is unknown.
    """
    if cost == 0:
        return None
    board.reset_daily_totals()
    limit = _get_token_limit(board, token_count) if cost is None else _get_cost_limit(board, cost)
    if limit.used + limit.reserved + limit.needed <= limit.maximum:
        return None
    if limit.used + limit.needed <= limit.maximum:
        reason = Reason("budget_reserved", "The crew is near its daily budget, so calls in flight must end first.")
        return board.now + _IN_FLIGHT_DELAY, reason
    _notify_daily_limit_once(board, limit)
    remedy = "Cards go on at midnight UTC"
    if limit.needed > limit.maximum:
        remedy = f"No day has room for that: raise {limit.setting}"
    midnight = datetime.combine(board.now.date() + timedelta(days=1), time(), UTC)
    message = f"{limit.format_usage()}, and the next call could {limit.format_need()}. {remedy}."
    return midnight, Reason(limit.setting, message)


def is_within_daily_limits(board: Board) -> bool:
    """Return whether the day's usage and reservations on `board` fit its limits."""
    limits = _get_cost_limit(board, 0), _get_token_limit(board, 0)
    return all(limit.used + limit.reserved <= limit.maximum for limit in limits)


def _get_cost_limit(board: Board, cost: float) -> _DailyLimit:
    maximum = board.runtime_config.crew.evaluation_budget or board.runtime_config.latest_config.spec.limits.daily_cost
    return _DailyLimit(
        setting="daily_cost",
        maximum=maximum,
        used=board.state.spent,
        reserved=board.state.reserved / 1e9,
        needed=cost,
    )


def _get_token_limit(board: Board, token_count: int) -> _DailyLimit:
    maximum = board.runtime_config.latest_config.spec.limits.daily_tokens
    return _DailyLimit(
        setting="daily_tokens",
        maximum=maximum,
        used=board.state.unpriced_tokens,
        reserved=board.state.reserved_unpriced_tokens,
        needed=token_count,
    )


def _notify_daily_limit_once(board: Board, limit: _DailyLimit) -> None:
    """Log and notify, once a day, that `limit` blocked a call.

    The cause may be one large task, with most of the budget unspent.
    """
    if not board.state.is_limit_notified:
        board.state.is_limit_notified = True
        warning = f"{limit.format_usage()}. Cards wait when their next call could pass it."
        log.warning("%s: %s", board.runtime_config.crew.slug, warning)
        enqueue_notification(board, "budget", warning)
