"""Distinguishing a provider's outage from one task's failures, so that an outage blocks queues and fails no task."""

import logging
from datetime import timedelta

from boards.cards.models.board import Board, Outage
from boards.cards.models.task import Task
from boards.cards.values import Reason, Reservation
from boards.notifications.outbox import enqueue_notification
from crews.common.backoff import compute_backoff
from crews.providers.messages import FailureKind, ModelCallError

OUTAGE_TASK_THRESHOLD = 5  # this many different tasks failing with no success between them is an outage
PROBE_INTERVAL = timedelta(seconds=5)
log = logging.getLogger(__name__)


def is_model_available(board: Board, model: str) -> bool:
    """Return whether `model` may be called now: it has no outage, or it is due for a probe."""
    outage = board.state.outages.get(model)
    return outage is None or outage.retry_at is None or outage.retry_at <= board.now


def schedule_next_probe(board: Board, model: str) -> None:
    """If `model` is down, make it unavailable for `PROBE_INTERVAL`, so that only one call at a time probes it."""
    if (outage := board.state.outages.get(model)) and outage.reason and outage.reason.code == "provider_down":
        outage.retry_at = board.now + PROBE_INTERVAL


def is_model_down(board: Board, model: str) -> bool:
    return model in board.state.outages and board.state.outages[model].reason is not None


def record_provider_success(board: Board, reservation: Reservation) -> None:
    """End any outage of the model of `reservation`, and unblock the queues that were waiting for it."""
    outage = board.state.outages.get(reservation.model)
    # The reply to a call that was already in flight doesn't cancel a Retry-After.
    if outage is None or (outage.reason and outage.reason.code == "rate_limited" and not reservation.probe):
        return
    del board.state.outages[reservation.model]
    if outage.reason:
        board.unblock_queues(outage.reason.code)
        if outage.reason.code == "provider_down":
            log.warning("%s is back for the crew %s.", reservation.model, board.runtime_config.crew.slug)


def record_provider_failure(task: Task, reservation: Reservation, failure: ModelCallError) -> bool:
    """Add `failure` to its model's outage record.

    Return True if it counts against the provider, and not against `task`.
    """
    if failure.kind == FailureKind.REJECTED:
        return False
    board = task.board
    outage = board.state.outages.setdefault(reservation.model, Outage())
    root_id = str(task.root_id or task.pk)  # subtasks share their root's request and files, which may be the cause
    if (
        root_id not in outage.task_ids
        and len(outage.task_ids) < OUTAGE_TASK_THRESHOLD
        and failure.kind != FailureKind.RATE_LIMITED
    ):
        outage.task_ids.append(root_id)
    if failure.kind == FailureKind.RATE_LIMITED:
        reason = Reason("rate_limited", f"{reservation.model} asked for fewer calls. Cards go on by themselves.")
    elif (
        failure.kind in (FailureKind.CREDENTIALS, FailureKind.UNREACHABLE)
        or len(outage.task_ids) >= OUTAGE_TASK_THRESHOLD
    ):
        reason = Reason(
            "provider_down", f"{reservation.model} can't be used: {failure.message} Cards go on once it is back."
        )
    else:
        return False
    if reason.code == "provider_down" and (outage.reason is None or outage.reason.code != reason.code):
        log.warning("The crew %s is held. %s", board.runtime_config.crew.slug, reason.message)
        enqueue_notification(board, "provider_down", reason.message)
    # Calls that were in flight together fail together, and count as one attempt.
    if outage.reason is None or (
        reservation.probe and (reason.code == "provider_down" or is_model_available(board, reservation.model))
    ):
        outage.attempt_count += 1
        outage.retry_at = board.now + compute_backoff(outage.attempt_count, failure.retry_after)
        board.unblock_queues(reason.code)
    elif failure.retry_after is not None:
        outage.retry_at = max(outage.retry_at or board.now, board.now + compute_backoff(0, failure.retry_after))
    outage.reason = reason
    return True
