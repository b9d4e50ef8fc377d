"""Tracks the subscribers to a task's event stream, and decides whether a model response may be streamed."""

from datetime import timedelta

from boards.cards.context.resolved_agent import needs_answer_approval
from boards.cards.models.task import Task
from boards.cards.values import StreamSubscribers
from crews.agents.resolved_agent import ResolvedAgent

SUBSCRIBER_TTL = timedelta(minutes=5)  # unless renewed; it matters only when a web process dies
MAX_STREAM_FAILURES = 2  # further calls are not streamed, since some servers can't stream
_SUBSCRIBER_CONNECT_TIMEOUT = timedelta(seconds=5)
_EXPECTED_SUBSCRIBER_ID = "expected"
_MAX_SUBSCRIBERS = 10  # any one of them is enough, so only the latest are kept


def add_subscriber(task: Task, subscriber_id: str, ttl: timedelta = SUBSCRIBER_TTL) -> None:
    """Register or renew `subscriber_id` on `task` for `ttl`, replacing any placeholder subscriber."""
    remove_subscriber(task, _EXPECTED_SUBSCRIBER_ID)
    subscribers = task.run.stream_subscribers = task.run.stream_subscribers or StreamSubscribers()
    others = [(name, expires_at) for name, expires_at in subscribers.listeners.items() if name != subscriber_id]
    subscribers.listeners = dict(others[1 - _MAX_SUBSCRIBERS :]) | {subscriber_id: task.board.now + ttl}
    task.mark_dirty()


def expect_subscriber(task: Task) -> None:
    """Add a short-lived placeholder subscriber, since the model call may start before the client connects."""
    add_subscriber(task, _EXPECTED_SUBSCRIBER_ID, _SUBSCRIBER_CONNECT_TIMEOUT)


def remove_subscriber(task: Task, subscriber_id: str) -> None:
    if task.run.stream_subscribers and task.run.stream_subscribers.listeners.pop(subscriber_id, None):
        task.mark_dirty()


def can_stream(task: Task, agent: ResolvedAgent) -> bool:
    """Return whether `task` has a live subscriber, and `agent` is writing a final answer that needs no check."""
    subscribers = task.run.stream_subscribers
    plan = task.run.plan
    if subscribers is None or not any(expires_at > task.board.now for expires_at in subscribers.listeners.values()):
        return False
    is_checked = agent.spec.guardrails or agent.spec.output is not None or task.config.monitors
    is_for_requester = task.parent_id is None and not (plan and plan.running_step)
    has_failed_repeatedly = subscribers.failures >= MAX_STREAM_FAILURES
    return is_for_requester and not (is_checked or needs_answer_approval(task) or has_failed_repeatedly)
