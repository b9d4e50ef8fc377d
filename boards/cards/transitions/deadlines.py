"""A task's deadlines, the clock that counts towards them, and the queue order and alerts that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from boards.cards.choices import EventKind
from boards.cards.models.board import Board
from boards.cards.models.task import Task
from boards.notifications.outbox import has_sla_subscribers
from crews.config.durations import format_duration

SLA_AT_RISK_FRACTION = 0.8  # of the time allowed
_CRITICAL_ORDER_OFFSET = 2**60
_RESOLUTION = "resolution"
_FIRST_RESPONSE = "first_response"


@dataclass(frozen=True)
class _PendingAlert:
    deadline_name: str
    due_at: datetime
    alert_at: datetime


def get_max_overdue_order(board: Board) -> int:
    """Return an upper bound on the `queue_order` of any task that is now overdue."""
    return round(board.now.timestamp() * 1e6) + board.state.last_number


def update_deadlines(task: Task) -> None:
    """Compute the deadlines of `task` from its priority and the clock of its root, and rearm the resolution alerts."""
    root = task.tree.root
    task.due_at = root.due_at if task is not root and task.priority == root.priority else _compute_resolution_time(task)
    if task is root and task.first_response_at is None and task.config.spec.sla.first_response:
        task.first_response_due_at = _compute_first_response_time(task)
    task.run.sent_alerts.pop(_RESOLUTION, None)
    _apply_deadlines(task)


def restart_clock(task: Task) -> None:
    """Give the root `task` its full time for a resolution again, from the requester's latest message."""
    task.run.clock_started_at = None
    task.run.stopped_seconds = 0.0
    update_deadlines(task)


def stop_clock(task: Task) -> None:
    """Stop the clock of the root `task`, whose requester has been sent a message and owes a reply."""
    record_first_response(task)
    task.clock_stopped_at = task.board.now
    _schedule_next_alert(task)


def resume_clock(task: Task) -> None:
    """Resume the clock of `task` if it is stopped. A deadline that had passed before it stopped does not move."""
    if (stopped_at := task.clock_stopped_at) is None:
        return
    task.clock_stopped_at = None
    task.run.clock_started_at = _get_clock_start(task)
    task.run.stopped_seconds += task.config.sla_calendar.count_business_seconds(stopped_at, task.board.now)
    if task.due_at >= stopped_at:
        task.due_at = max(_compute_resolution_time(task), task.board.now)
    _apply_deadlines(task)


def record_first_response(task: Task) -> None:
    """Record that an agent or a person is writing to the requester of `task`, unless one already has."""
    if task.parent_id is None and task.first_response_at is None:
        task.first_response_at = task.board.now
        if task.first_response_due_at:
            _apply_deadlines(task)


def record_due_alerts(task: Task) -> None:
    """Add an at-risk or missed event for each deadline of `task` whose alert is due, and schedule the next alert."""
    now = task.board.now
    if task.alert_at is None or task.alert_at > now:
        return
    for alert in list(_iter_pending_alerts(task)):
        if alert.alert_at <= now:
            _add_alert_event(task, alert)
    _schedule_next_alert(task)
    task.mark_dirty()


def _get_clock_start(task: Task) -> datetime:
    return task.tree.root.run.clock_started_at or task.tree.latest_message_time


def _compute_resolution_time(task: Task, fraction: float = 1.0) -> datetime:
    """Return when `task` will have used `fraction` of the time that its priority allows."""
    config = task.config
    seconds = getattr(config.spec.sla, task.priority) * fraction + task.tree.root.run.stopped_seconds
    return config.sla_calendar.add_business_seconds(_get_clock_start(task), seconds)


def _compute_first_response_time(task: Task, fraction: float = 1.0) -> datetime:
    """Return when `task` will have used `fraction` of the time allowed for a first response."""
    config = task.config
    return config.sla_calendar.add_business_seconds(task.created_at, (config.spec.sla.first_response or 0) * fraction)


def _apply_deadlines(task: Task) -> None:
    """Set the queue order and the next alert of `task` from its deadlines.

    Critical tasks sort first and the rest by deadline, so an old low-priority task precedes a new high-priority one.
    """
    deadline = min(task.due_at, task.tree.root.pending_first_response_due_at or task.due_at)
    # Adding the number keeps the tasks of a batch, which share a deadline, in submission order.
    task.queue_order = round(deadline.timestamp() * 1e6) + task.number
    if task.priority == "critical":
        task.queue_order -= _CRITICAL_ORDER_OFFSET
    _schedule_next_alert(task)


def _schedule_next_alert(task: Task) -> None:
    task.alert_at = None
    if task.parent_id is None and has_sla_subscribers(task.board):
        task.alert_at = min((alert.alert_at for alert in _iter_pending_alerts(task)), default=None)


def _iter_pending_alerts(task: Task) -> Iterator[_PendingAlert]:
    """Yield the next alert of each deadline that `task` has yet to meet."""
    if task.is_deadline_paused:
        return
    for name, due_at, compute_time in (
        (_FIRST_RESPONSE, task.pending_first_response_due_at, _compute_first_response_time),
        (_RESOLUTION, task.due_at, _compute_resolution_time),
    ):
        sent_kind = task.run.sent_alerts.get(name)
        if due_at and sent_kind != EventKind.SLA_MISSED:
            yield _PendingAlert(
                name, due_at, due_at if sent_kind else min(compute_time(task, SLA_AT_RISK_FRACTION), due_at)
            )


def _add_alert_event(task: Task, alert: _PendingAlert) -> None:
    seconds_left = (alert.due_at - task.board.now).total_seconds()
    is_first_response = alert.deadline_name == _FIRST_RESPONSE
    if seconds_left > 0:
        kind = EventKind.SLA_AT_RISK
        subject = "A first response" if is_first_response else "This card"
        message = f"{subject} is due in {format_duration(seconds_left)}."
    else:
        kind = EventKind.SLA_MISSED
        message = f"This card has missed its {'first-response deadline' if is_first_response else 'deadline'}."
    task.run.sent_alerts[alert.deadline_name] = kind
    task.add_event(kind, message, deadline=alert.deadline_name)
