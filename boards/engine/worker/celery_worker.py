"""This process's Celery worker, which receives messages on one thread and runs each task on another."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Collection
from typing import Any

from boards.project.celery import celery_app  # first, so that Celery's modules see no `CELERY_*` variable

# isort: split
from celery import bootsteps
from celery.worker import state
from django.conf import settings
from kombu import Queue

from boards.engine import tasks  # noqa: F401  (registers the tasks)
from boards.engine.broker import broker, get_direct_queue
from boards.engine.worker.celery_pool import ThreadPerTaskPool
from boards.engine.worker.leases import get_worker_name

_CONNECT_TIMEOUT_SECONDS = 2.0
_STOP_TIMEOUT_SECONDS = 3.0
log = logging.getLogger(__name__)


class _ConnectionStatusStep(bootsteps.StartStopStep):
    """Tells the engine whether messages can arrive. Celery stops and starts it with each broker connection."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, parent: Any) -> None:
        broker.is_consuming = True

    def stop(self, parent: Any) -> None:
        broker.is_consuming = False

    def shutdown(self, parent: Any) -> None:
        broker.is_consuming = False


class _WorkController(celery_app.WorkController):  # type: ignore[misc, name-defined]
    on_shutdown: Callable[[], None]

    def on_close(self) -> None:
        """Start the engine's shutdown, since Celery goes on to wait for the active tasks."""
        self.on_shutdown()
        super().on_close()


class CeleryWorker:
    """Consumes `queues` and this process's direct queue.

    `on_shutdown` is called when Celery begins to stop, for example after `crewboard celery control shutdown`.
    """

    def __init__(self, queues: Collection[str], on_shutdown: Callable[[], None]) -> None:
        celery_app.set_default()  # or the pool's threads would build another application, from `CELERY_*` variables
        celery_app.steps["consumer"].add(_ConnectionStatusStep)
        direct_queue = get_direct_queue(get_worker_name())
        celery_app.amqp.queues.add(Queue(direct_queue, routing_key=direct_queue, auto_delete=True))
        self._ready_event = threading.Event()
        self._controller = _WorkController(
            hostname=f"crewboard-{os.getpid()}@{socket.gethostname()}",
            queues=[*queues, direct_queue],
            pool_cls=ThreadPerTaskPool,
            concurrency=settings.CREWBOARD_MAX_RUNS,
            prefetch_multiplier=0,  # no limit: the scheduler sends a full worker nothing
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=settings.EMBEDDED,
            heartbeat_interval=10,
            ready_callback=lambda _: self._ready_event.set(),
        )
        self._controller.on_shutdown = on_shutdown
        self._thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)

    def start(self) -> None:
        """Start consuming. If the broker can't be reached, return after a short wait, and keep trying."""
        self._thread.start()
        self._ready_event.wait(_CONNECT_TIMEOUT_SECONDS)

    def request_shutdown(self) -> None:
        """Begin Celery's warm shutdown. An embedded worker has no one to tell, and ends with its process."""
        if not settings.EMBEDDED:
            state.should_stop = os.EX_OK  # type: ignore[assignment]

    def stop(self) -> None:
        self.request_shutdown()
        if broker.is_consuming and not settings.EMBEDDED:
            self._thread.join(_STOP_TIMEOUT_SECONDS)
