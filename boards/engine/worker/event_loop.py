"""A process's worker: one event loop for the operations of all of its runs."""

import asyncio
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ClassVar
from uuid import UUID

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from uvicorn.loops.auto import auto_loop_factory

from boards.engine.broker import broker
from boards.engine.commit.committer import Committer
from boards.engine.commit.mutations import build_claim_mutation
from boards.engine.commit.worker_state import WorkerState
from boards.engine.commit.writer import writer
from boards.engine.models import Lease
from boards.engine.operations import Execution, WriteToolOperation
from boards.engine.runs import Run
from boards.engine.worker import leases
from boards.engine.worker.operation_runner import execute_operation
from boards.engine.worker.poller import POLL_INTERVAL, Poller
from boards.engine.worker_registry import worker_registry
from crews.config.schema.agents import DEFAULT_WORKER_QUEUE
from crews.providers.call import close_clients
from crews.tools.call import close_tool_connections

_SHUTDOWN_TIMEOUT = 10.0  # seconds to wait for the database after the last operation has ended
_LIVENESS_CHECK_INTERVAL = 5.0
log = logging.getLogger(__name__)


class Worker:
    """Runs the operations that the writer dispatches, for the tasks of `queues`.

    Given `allowed_root_ids`, it runs only those task trees.
    """

    current: ClassVar[Worker | None] = None  # the one that this process's Celery tasks use

    def __init__(
        self, queues: Collection[str] = (DEFAULT_WORKER_QUEUE,), allowed_root_ids: Collection[UUID] | None = None
    ) -> None:
        self.state = WorkerState(
            worker_id=secrets.randbits(62),
            max_executions=settings.CREWBOARD_MAX_RUNS,
            dispatch=self._dispatch_executions,
            queues=queues,
            allowed_root_ids=allowed_root_ids,
            name=leases.get_worker_name(),
        )
        self.poller = Poller(self.state)
        self.state.request_poll = self.poller.request_poll
        self.loop = auto_loop_factory(use_subprocess=False)()
        self._operations: dict[tuple[UUID, int], tuple[Execution, asyncio.Task[None]]] = {}
        self._poll_executor = ThreadPoolExecutor(1, "poller")
        self._thread = threading.Thread(target=self._run_event_loop, name="runs", daemon=True)

    def start(self, connect: Callable[[], None] | None = None) -> None:
        """Acquire a lease, call `connect` to begin receiving runs from the broker, and start the event loop."""
        self._poll_executor.submit(leases.delete_expired_leases).result()
        self._poll_executor.submit(self.poller.renew_lease).result()
        writer.committer = Committer(self.state, broker=broker)
        Worker.current = self
        if connect:
            connect()
        if settings.EMBEDDED:
            self._poll_executor.submit(self.poller.claim_admitted_runs).result()
        self._thread.start()

    def execute_runs(self, runs: list[Run]) -> None:
        """Claim `runs`, and block until each has been refused or has ended."""
        mutations = [build_claim_mutation(run) for run in runs]
        writer.submit_worker_mutations(*mutations)
        for mutation in mutations:
            while mutation.claim and Worker.current is self:
                if mutation.claim.end_event.wait(_LIVENESS_CHECK_INTERVAL):
                    break

    def request_shutdown(self) -> None:
        """Stop claiming tasks and requeue the running ones at once, except that writes in flight finish first."""
        if not self.state.is_stopping:
            self.state.is_stopping = True
            self.poller.request_poll()

    def stop(self) -> None:
        """Shut down, and block until the event loop has ended."""
        self.request_shutdown()
        self._thread.join()
        Worker.current = None
        writer.committer = Committer(broker=broker)
        worker_registry.expire_cache()

    def _run_event_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            try:
                runner.run(self._run_until_stopped())
            except BaseException:
                # Exiting lets a supervisor restart the process, which would otherwise look healthy and run nothing.
                log.critical("The worker's loop has stopped, so this process ends.", exc_info=True)
                os._exit(1)

    async def _run_until_stopped(self) -> None:
        """Poll until shutdown, then wait for writes and commits to finish, and release the lease and connections."""
        # The event loop drives the polling, so a process whose loop is stuck loses its lease.
        while not self.state.is_stopping:
            if not await self._run_in_executor(self.poller.run_cycle):
                await asyncio.sleep(POLL_INTERVAL)
        self._update_operations([], [execution for execution, _ in self._operations.values()])
        writer.submit_worker_mutations(*map(build_claim_mutation, self.state.reserved_runs.copy().values()))
        shutdown_deadline = time.monotonic() + _SHUTDOWN_TIMEOUT
        while self._operations or (
            (self.state.executions or not writer.is_idle) and time.monotonic() < shutdown_deadline
        ):
            writer.request_scheduling(
                {
                    execution.crew_id
                    for execution in list(self.state.executions.values())
                    if not isinstance(execution.operation, WriteToolOperation)
                }
            )
            await self._run_in_executor(self.poller.renew_lease_if_due)
            await asyncio.sleep(0.02)
            if self._operations:
                shutdown_deadline = time.monotonic() + _SHUTDOWN_TIMEOUT
        await self._run_in_executor(self._release_lease)
        await close_clients()
        await close_tool_connections()
        self._poll_executor.shutdown()

    async def _run_in_executor(self, function: Callable[[], None]) -> bool:
        """Call `function` on the polling thread, and return False if it raised."""

        def run_safely() -> bool:
            try:
                function()
            except DatabaseError:
                self.poller.handle_database_error()
            except Exception:
                log.exception("A worker's poll failed.")
            else:
                return True
            return False

        return await self.loop.run_in_executor(self._poll_executor, run_safely)

    def _release_lease(self) -> None:
        Lease.objects.filter(pk=self.state.worker_id).delete()
        connection.close()

    def _dispatch_executions(self, started: list[Execution], stopped: list[Execution]) -> None:
        if started or stopped:
            self.loop.call_soon_threadsafe(self._update_operations, started, stopped)

    def _update_operations(self, started: list[Execution], stopped: list[Execution]) -> None:
        """Cancel the operations of `stopped` and launch those of `started`. This runs on the event loop."""
        for execution in stopped:
            key = execution.task_id, execution.fencing_token
            # A write in flight is never cancelled, since its outcome must reach the ledger.
            if key in self._operations and not isinstance(execution.operation, WriteToolOperation):
                self._operations[key][1].cancel()
        for execution in started:
            key = execution.task_id, execution.fencing_token
            future = self.loop.create_task(execute_operation(execution, writer.submit_worker_mutations))
            self._operations[key] = execution, future
            future.add_done_callback(partial(self._operations.pop, key))
