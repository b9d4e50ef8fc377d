"""The committer, which retries a batch of mutations until it commits, and then acts on the result."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from uuid import UUID

from django.db import IntegrityError, transaction

from boards.cards.models.board import Board
from boards.cards.models.history import Event
from boards.engine.broker import Broker
from boards.engine.commit.attempt import ActionsRejectedError, CommitAttempt, TaskTransitionError
from boards.engine.commit.board_merge import StaleStateError
from boards.engine.commit.mutations import CommitResult, Mutation
from boards.engine.commit.placement import PlacementKind, PlacementPolicy
from boards.engine.commit.task_cache import TaskCache
from boards.engine.commit.worker_state import WorkerSnapshot, WorkerState
from boards.engine.database import (
    CommitOutcomeUnknownError,
    DatabaseUnavailableError,
    is_database_unavailable,
    is_transient_error,
)
from boards.engine.tracing.hooks import trace_finished_tasks, trace_runs
from boards.engine.worker_registry import worker_registry
from crews.common.clock import get_current_time, synchronize_clock
from crews.common.exceptions import ApplicationError

log = logging.getLogger(__name__)

MAX_TRANSIENT_FAILURES = 3  # of one batch, while the database accepts other writes; then the batch is at fault
LOCK_FIRST_ATTEMPTS_AFTER_CONFLICT = 20  # so that a crew whose commits keep conflicting does little work twice


def log_events(boards: Iterable[Board]) -> None:
    """Log the id and kind of each event that the last commit saved on `boards`."""
    if not log.isEnabledFor(logging.INFO):
        return
    for board in boards:
        for event in board.context.get_unsaved_rows(Event):
            extra = {"crew": board.runtime_config.crew.slug, "card": event.task_id, "event": event.kind}
            log.info("Event %d of a card.", event.seq, extra=extra)


class Committer:
    """Commits batches on the calling thread.

    It runs tasks only if it has a `worker_state`, and sends runs to workers only if it has a `broker`.
    """

    def __init__(
        self,
        worker_state: WorkerState | None = None,
        clock: Callable[[], datetime] = get_current_time,
        broker: Broker | None = None,
    ) -> None:
        self.worker_state = worker_state
        self.clock = clock
        self.task_cache = TaskCache()
        self._broker = broker
        self._remaining_lock_first_attempts = 0
        self._announced_crew_ids: set[int] = set()  # backlogged crews that the other workers have been told of

    def commit_batch(
        self, mutations: Sequence[Mutation], crew_ids: Collection[int] = (), max_admissions: float = math.inf
    ) -> CommitResult:
        """Apply `mutations` and admit up to `max_admissions` tasks of their crews and `crew_ids`, in one transaction.

        A task whose next operation can't be derived or saved is escalated, and the other tasks are unaffected.
        Nothing raises once the transaction has committed.
        """
        state = self.worker_state
        snapshot = state.take_snapshot() if state else WorkerSnapshot({}, {})
        result = self._commit_with_retries(mutations, crew_ids, max_admissions, snapshot)
        trace_runs((self.task_cache.boards[crew_id] for crew_id in result.changed_crew_ids), state)
        if state:
            self._update_worker(state, mutations, snapshot, result)
        try:
            if self._broker:
                self._publish_messages(self._broker, result)
            trace_finished_tasks(self.task_cache.boards[crew_id] for crew_id in result.changed_crew_ids)
            log_events(self.task_cache.boards[crew_id] for crew_id in result.changed_crew_ids)
            self.task_cache.evict_inactive_trees(state.executions.keys() if state else None)
        except Exception:
            log.exception("The committer met an error after a commit.")
            self.task_cache.clear()
        return result

    def _commit_with_retries(
        self, mutations: Sequence[Mutation], crew_ids: Collection[int], max_admissions: float, snapshot: WorkerSnapshot
    ) -> CommitResult:
        """Run the transaction until it commits, leaving out rejected actions and escalating tasks that raise.

        After each rollback, the worker's state is reset to `snapshot`.
        """
        locked_crew_ids = {*crew_ids, *(mutation.crew_id for mutation in mutations)}
        has_caller = any(mutation.has_caller for mutation in mutations)
        errors: dict[Mutation, ApplicationError] = {}
        task_errors: dict[UUID, str] = {}
        transient_failure_count = 0
        while True:
            policy = PlacementPolicy(self.worker_state, self._broker)
            attempt = CommitAttempt(self.task_cache, self.worker_state, policy, task_errors, self.clock)
            has_sent_commit = False
            try:
                synchronize_clock()
                with transaction.atomic():
                    if has_caller or not mutations or self._should_lock_first():
                        accepted_mutations = [mutation for mutation in mutations if mutation not in errors]
                        attempt.apply_with_lock(accepted_mutations, locked_crew_ids)
                    else:
                        attempt.apply_before_lock(mutations, locked_crew_ids)
                    attempt.schedule_and_save(max_admissions)
                    has_sent_commit = True
                attempt.result.results |= errors
                return attempt.result
            except StaleStateError:
                self._remaining_lock_first_attempts = LOCK_FIRST_ATTEMPTS_AFTER_CONFLICT
                self._discard_attempt(snapshot)
            except ActionsRejectedError as error:
                errors |= error.errors
                self._discard_attempt(snapshot)
            except Exception as error:
                self._discard_state(snapshot)
                if isinstance(error, TaskTransitionError):
                    continue
                if is_transient_error(error) and is_database_unavailable(error):
                    raise DatabaseUnavailableError(error) from error
                if has_sent_commit and has_caller and not isinstance(error, IntegrityError):
                    raise CommitOutcomeUnknownError(error) from error
                if is_transient_error(error):
                    transient_failure_count += 1
                    if transient_failure_count < MAX_TRANSIENT_FAILURES:
                        continue
                admission_count = attempt.admission_counts.total()
                if mutations or len(crew_ids) > 1 or not admission_count or task_errors:
                    raise
                # One crew's scheduling caused the error. Halving `max_admissions` finds the task at fault.
                if admission_count == 1:
                    attempt.record_task_error(next(iter(attempt.admission_counts)), error)
                max_admissions = admission_count // 2 or 1

    def _should_lock_first(self) -> bool:
        """Return whether a recent attempt met a conflict, and count this attempt."""
        self._remaining_lock_first_attempts -= 1
        return self._remaining_lock_first_attempts >= 0

    def _discard_attempt(self, snapshot: WorkerSnapshot) -> None:
        """Discard the cached rows that the last attempt could have changed, and reset the worker to `snapshot`."""
        self.task_cache.discard_uncommitted()
        if self.worker_state:
            self.worker_state.restore_snapshot(snapshot)

    def _discard_state(self, snapshot: WorkerSnapshot) -> None:
        """Discard every cached row, and reset the worker to `snapshot`. The next commit reconciles its executions."""
        self.task_cache.clear()
        if self.worker_state:
            self.worker_state.restore_snapshot(snapshot)
            self.worker_state.reconciled_versions.clear()

    def _update_worker(
        self, state: WorkerState, mutations: Sequence[Mutation], snapshot: WorkerSnapshot, result: CommitResult
    ) -> None:
        """Tell the worker which executions to start and to cancel, and which runs have ended, since `snapshot`."""
        executions = state.executions
        previous_executions = snapshot.executions
        ended_ids = {id(mutation.execution) for mutation in mutations if mutation.ends_operation}
        started = [execution for pk, execution in executions.items() if previous_executions.get(pk) is not execution]
        stale = [
            execution
            for pk, execution in previous_executions.items()
            if executions.get(pk) is not execution and id(execution) not in ended_ids
        ]
        try:
            state.dispatch(started, stale)
        except Exception:
            log.exception("Dispatching a commit's executions failed. Their tasks will be requeued.")
            for execution in started:
                del executions[execution.task_id]
            self._discard_state(state.take_snapshot())
        state.track_claims({mutation.claim: result.results[mutation] for mutation in mutations if mutation.claim})
        was_full, state.is_full = state.is_full, state.unused_slot_count <= 0
        if result.has_new_wake_time or state.is_full != was_full or state.isolated_task_id:
            state.request_poll()

    def _publish_messages(self, broker: Broker, result: CommitResult) -> None:
        """Publish the runs that `result` admitted, and tell the workers of anything else that they must act on."""
        for placement, runs in result.admitted_runs.items():
            broker.publish_runs(placement.build_messages(runs))
            if result.reschedule_crew_ids and placement.kind == PlacementKind.SHARED:
                worker_registry.expire_cache()  # more admissions follow at once, and these may have filled a worker
        if self.worker_state:  # its commits are frequent, so it announces a backlog only as it begins
            has_news = not result.backlogged_crew_ids <= self._announced_crew_ids
            self._announced_crew_ids = (self._announced_crew_ids - result.changed_crew_ids) | result.backlogged_crew_ids
        else:
            has_news = bool(result.backlogged_crew_ids) or result.has_new_wake_time
        if has_news or result.has_preempted_worker:
            broker.broadcast_poll()
