"""Lets a command wait for its tasks. If no worker is running, the command runs those tasks, and no others, itself."""

import time
from collections.abc import Callable, Collection
from uuid import UUID

from django.conf import settings

from boards.cards.models.task import Task
from boards.cards.values import is_finished_or_blocked
from boards.engine.models import Lease
from boards.engine.worker.event_loop import Worker
from boards.engine.worker_registry import worker_registry
from boards.maintenance.installation import is_data_directory_locked

_POLL_INTERVAL_SECONDS = 0.05
_MAX_IDS_PER_POLL = 500


def wait_for_tasks(task_ids: Collection[UUID], on_progress: Callable[[int, Task | None], None]) -> None:
    """Block until each of `task_ids` has finished or is blocked on a person.

    After each poll, `on_progress` receives the number of such tasks, and one task that is still active, if any.
    """
    open_ids = list(task_ids)
    worker = None
    try:
        while open_ids:
            batch_ids = frozenset(open_ids[:_MAX_IDS_PER_POLL])  # the scheduler's queries list these ids
            if worker:
                worker.state.allowed_root_ids = batch_ids
            elif not _has_active_worker():
                worker = Worker(allowed_root_ids=batch_ids)
                worker.start()
            unfinished = Task.objects.filter(pk__in=batch_ids, finished_at=None).select_related("crew").order_by("pk")
            active_tasks = [task for task in unfinished if not is_finished_or_blocked(task.status, task.reason)]
            open_ids[:_MAX_IDS_PER_POLL] = [task.pk for task in active_tasks]
            on_progress(len(task_ids) - len(open_ids), active_tasks[0] if active_tasks else None)
            if active_tasks:
                time.sleep(_POLL_INTERVAL_SECONDS * (1 + len(active_tasks) / 50))
    finally:
        if worker:
            worker.stop()


def _has_active_worker() -> bool:
    if settings.EMBEDDED and not is_data_directory_locked():
        Lease.objects.filter(is_accepting_tasks=True).delete()  # left by a killed server, whose tasks occupy slots
    return worker_registry.has_accepting_worker()
