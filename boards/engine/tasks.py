"""The Celery task that runs agents, and the remote control commands."""

import os
from typing import Any
from uuid import UUID

from celery.worker import state
from celery.worker.control import control_command

from boards.engine.broker import POLL_COMMAND_NAME, RUN_TASK_NAME
from boards.engine.runs import Run
from boards.engine.worker.event_loop import Worker
from boards.project.celery import celery_app


@celery_app.task(name=RUN_TASK_NAME, shared=False)
def execute_runs(runs: list[tuple[int, str, int]]) -> None:
    """Claim `runs`, which one commit admitted for one queue, and stay active until each has ended.

    Each is a crew's id, a task's id and a fencing token. A repeated or outdated run is skipped.
    """
    if worker := Worker.current:
        worker.execute_runs([Run(crew_id, UUID(task_id), fencing_token) for crew_id, task_id, fencing_token in runs])


@control_command(name=POLL_COMMAND_NAME)
def poll_boards(_: Any) -> None:
    """Apply cancellations, pauses and new settings now, instead of at the next recovery sweep."""
    if worker := Worker.current:
        worker.poller.request_poll()


@control_command(name="shutdown")
def request_warm_shutdown(_: Any, **kwargs: Any) -> dict[str, str]:
    """Shut down warmly. Celery's own command sends no reply, so that its caller reports a failure."""
    state.should_stop = os.EX_OK  # type: ignore[assignment]
    return {"ok": "shutting down"}
