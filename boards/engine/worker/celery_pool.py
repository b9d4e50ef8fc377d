"""A Celery pool that gives each task a new thread."""

import threading
from collections.abc import Callable
from typing import Any

from celery.concurrency.base import BasePool, apply_target


class ThreadPerTaskPool(BasePool):
    """Celery's own thread pool never ends a thread, so it would keep thousands after one burst of runs.

    This one needs no limit, since the worker refuses the runs that it has no room for.
    """

    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._threads: set[threading.Thread] = set()

    def on_apply(
        self,
        target: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        callback: Callable[..., Any],
        accept_callback: Callable[..., Any],
        **_: Any,
    ) -> None:
        def run_task() -> None:
            try:
                apply_target(target, args, kwargs, callback, accept_callback)
            finally:
                self._threads.remove(thread)

        thread = threading.Thread(target=run_task, name="celery-task", daemon=True)
        self._threads.add(thread)
        thread.start()

    def on_stop(self) -> None:
        for thread in self._threads.copy():
            thread.join()
