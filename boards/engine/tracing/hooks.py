"""The calls with which the engine reports to the tracer. While tracing is off, they import and record nothing."""

import logging
import threading
from collections.abc import Awaitable, Iterable
from functools import cache
from typing import TYPE_CHECKING
from uuid import UUID

from django.conf import settings

from boards.cards.models.board import Board
from boards.engine.commit.worker_state import WorkerState
from crews.providers.messages import ModelCall, ModelReply
from crews.tools.catalog import Tool
from crews.tools.outcome import ToolOutcome

if TYPE_CHECKING:
    from boards.engine.tracing.tracer import TaskTracer

log = logging.getLogger(__name__)
_creation_lock = threading.Lock()


def get_tracer() -> TaskTracer | None:
    """Return this process's tracer, or None if tracing is off."""
    if not (settings.OTEL_EXPORTER_OTLP_ENDPOINT or settings.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT):
        return None
    with _creation_lock:
        return create_tracer()


@cache
def create_tracer() -> TaskTracer | None:
    from boards.engine.tracing.provider import create_provider
    from boards.engine.tracing.tracer import TaskTracer

    try:
        provider = create_provider()
    except ValueError as error:
        log.error("Tracing is off, because an OTEL_* variable is invalid: %s", str(error))
        return None
    return TaskTracer(provider) if provider else None


def trace_runs(boards: Iterable[Board], worker_state: WorkerState | None) -> None:
    """Start and end the spans of the runs that the last commit changed on `boards`. This never raises."""
    try:
        if tracer := get_tracer():
            tracer.update_run_spans(boards, worker_state.executions if worker_state else ())
    except Exception:
        log.exception("Tracing a commit failed.")


def trace_finished_tasks(boards: Iterable[Board]) -> None:
    """Record the spans of the tasks that the last commit finished on `boards`. This may query, and never raises."""
    try:
        if tracer := get_tracer():
            tracer.record_finished_tasks(boards)
    except Exception:
        log.exception("Tracing a commit's finished tasks failed.")


def bind_run_span(task_id: UUID) -> None:
    """Make the current run of `task_id` the parent of the calls that this asyncio task traces."""
    if tracer := get_tracer():
        tracer.bind_run_span(task_id)


def trace_model_call(call: ModelCall, pending_reply: Awaitable[ModelReply]) -> Awaitable[ModelReply]:
    tracer = get_tracer()
    return tracer.trace_model_call(call, pending_reply) if tracer else pending_reply


def trace_tool_call(tool: Tool, pending_outcome: Awaitable[ToolOutcome]) -> Awaitable[ToolOutcome]:
    tracer = get_tracer()
    return tracer.trace_tool_call(tool, pending_outcome) if tracer else pending_outcome
