"""Publishing to the Celery broker, from a thread of its own so that a slow broker delays no commit.

Nothing is retried: the recovery sweep finds whatever a lost message announced.
"""

import atexit
import logging
import math
import threading
import time

from django.conf import settings

from boards.engine.runs import RunMessage

RUN_TASK_NAME = "crewboard.run"
POLL_COMMAND_NAME = "poll_boards"
_FAILURE_COOLDOWN_SECONDS = 5.0
_STALLED_SEND_SECONDS = 2.0
_MIN_BROADCAST_INTERVAL_SECONDS = 0.1
_EXIT_TIMEOUT_SECONDS = 3.0
log = logging.getLogger(__name__)


def get_direct_queue(worker_name: str) -> str:
    """Return the name of the queue that only the worker `worker_name` consumes."""
    return f"worker.{worker_name}"


class Broker:
    def __init__(self) -> None:
        self.is_consuming = False  # this process's Celery worker is connected
        self._condition = threading.Condition()
        self._messages: list[RunMessage] = []
        self._is_poll_requested = False
        self._send_start_time: float | None = None  # while a send is in progress
        self._next_broadcast_time = -math.inf
        self._failure_time = -math.inf
        self._thread: threading.Thread | None = None

    @property
    def is_working(self) -> bool:
        """Whether this process can both send and receive messages."""
        now = time.monotonic()
        is_stalled = now > (self._send_start_time or now) + _STALLED_SEND_SECONDS
        return self.is_consuming and not is_stalled and now > self._failure_time + _FAILURE_COOLDOWN_SECONDS

    def publish_runs(self, messages: list[RunMessage]) -> None:
        with self._condition:
            self._messages += messages
            self._notify_thread()

    def broadcast_poll(self) -> None:
        """Ask every worker to read the boards now. An embedded server does so continually."""
        if not settings.EMBEDDED:
            with self._condition:
                self._is_poll_requested = True
                self._notify_thread()

    def _notify_thread(self) -> None:
        """Wake the sending thread, starting it on first use. The caller holds `_condition`."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._run_send_loop, name="broker", daemon=True)
            self._thread.start()
            atexit.register(self._wait_until_sent)  # a command exits straight after its commit
        self._condition.notify_all()

    def _wait_until_sent(self) -> None:
        with self._condition:
            self._condition.wait_for(
                lambda: not (self._messages or self._is_poll_requested or self._send_start_time), _EXIT_TIMEOUT_SECONDS
            )

    def _run_send_loop(self) -> None:
        while True:
            with self._condition:
                self._send_start_time = None
                self._condition.notify_all()
                self._condition.wait_for(lambda: self._messages or self._is_poll_requested)
                self._condition.wait_for(lambda: self._messages, self._next_broadcast_time - time.monotonic())
                messages, self._messages = self._messages, []
                should_broadcast = self._is_poll_requested and time.monotonic() >= self._next_broadcast_time
                self._is_poll_requested &= not should_broadcast
                self._send_start_time = time.monotonic()
            try:
                self._send_messages(messages, should_broadcast)
            except Exception as error:
                self._failure_time = time.monotonic()
                log.info("Publishing to the broker failed: %s", error)

    def _send_messages(self, messages: list[RunMessage], should_broadcast: bool) -> None:
        from boards.project.celery import celery_app

        for queue, runs in messages:
            payload = [(run.crew_id, str(run.task_id), run.fencing_token) for run in runs]
            # Each worker declares the queues that it consumes.
            celery_app.send_task(RUN_TASK_NAME, (payload,), queue=queue, declare=[], retry=False, ignore_result=True)
        if should_broadcast:
            self._next_broadcast_time = time.monotonic() + _MIN_BROADCAST_INTERVAL_SECONDS
            celery_app.control.broadcast(POLL_COMMAND_NAME)


broker = Broker()
