"""The runs of this process's worker, and its capacity for more. Only the writer's thread changes them."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from boards.cards.models.board import Board
from boards.cards.models.task import Task
from boards.engine.operations import Execution
from boards.engine.runs import Run, RunClaim
from crews.config.schema.agents import DEFAULT_WORKER_QUEUE

MAX_EVALUATION_EXECUTIONS = 4  # in addition to `max_executions`, which counts live tasks


class WorkerSnapshot(NamedTuple):
    """The part of a `WorkerState` that a rollback must undo."""

    executions: dict[UUID, Execution]
    reserved_runs: dict[UUID, Run]


@dataclass(eq=False)
class WorkerState:
    worker_id: int
    max_executions: int
    dispatch: Callable[[list[Execution], list[Execution]], None]  # receives the executions to start and to cancel
    queues: Collection[str] = (DEFAULT_WORKER_QUEUE,)
    allowed_root_ids: Collection[UUID] | None = None  # a command's worker runs only these trees
    name: str = ""
    request_poll: Callable[[], None] = lambda: None  # called when `is_full` or a board's `wake_at` has changed
    executions: dict[UUID, Execution] = field(default_factory=dict)
    reserved_runs: dict[UUID, Run] = field(default_factory=dict)  # sent to this worker, and not yet claimed
    claims: dict[UUID, RunClaim] = field(default_factory=dict)  # of the runs in progress
    # By crew: its config revision and preemption count when the executions were last reconciled.
    reconciled_versions: dict[int, tuple[int, int]] = field(default_factory=dict)
    lease_deadline: float = 0.0  # on the monotonic clock
    is_full: bool = False  # after the last commit
    is_stopping: bool = False
    isolated_task_id: UUID | None = None
    draining_crew_ids: set[int] = field(default_factory=set)  # crews with a task that must run in isolation
    backlogged_crew_ids: set[int] = field(default_factory=set)  # crews with tasks that wait for room in this worker
    evaluation_crew_ids: set[int] = field(default_factory=set)

    @property
    def has_lease(self) -> bool:
        return time.monotonic() < self.lease_deadline

    @property
    def is_accepting_tasks(self) -> bool:
        return not self.is_stopping and self.isolated_task_id not in self.executions and self.has_lease

    def is_current_execution(self, task: Task, execution: Execution) -> bool:
        """Return whether `execution` still owns `task`.

        The fencing token rises with each admission and operation, and whenever the task leaves its worker.
        """
        return (task.worker, task.fencing_token) == (self.worker_id, execution.fencing_token)

    def takes_queue(self, board: Board, queue_name: str) -> bool:
        """Return whether this worker may run the tasks that wait in `queue_name` on `board`."""
        return board.runtime_config.get_worker_queue(queue_name) in self.queues

    def can_claim_task(self, task: Task) -> bool:
        """Return whether this worker may start the queued `task` now, under the current limits and pauses."""
        board = task.board
        return (
            self.get_capacity(board) > 0
            and self.takes_queue(board, task.queue_name)
            and board.can_admit_from(task.queue_name)
            and (not self.allowed_root_ids or (task.root_id or task.pk) in self.allowed_root_ids)
        )

    def should_release_task(self, task: Task) -> bool:
        """Return whether `task` must go back to its queue: this worker is stopping, or its agent is paused or moved."""
        return (
            self.is_stopping
            or task.board.runtime_config.get_pause_reason(task.queue_name) is not None
            or not self.takes_queue(task.board, task.queue_name)
        )

    @property
    def free_slot_count(self) -> int:
        return self.unused_slot_count if self.is_accepting_tasks else 0

    @property
    def unused_slot_count(self) -> int:
        """The slots that would be free if this worker accepted tasks. A worker that is being drained has none."""
        live_count = len(self.executions) + len(self.reserved_runs) - self._evaluation_run_count
        return 0 if self.draining_crew_ids else self.max_executions - live_count

    @property
    def _evaluation_run_count(self) -> int:
        if not self.evaluation_crew_ids:
            return 0
        runs: list[Execution | Run] = [*self.executions.values(), *self.reserved_runs.values()]
        return sum(run.crew_id in self.evaluation_crew_ids for run in runs)

    def get_capacity(self, board: Board) -> int:
        """Return how many more tasks of `board` this worker may start."""
        if board.runtime_config.crew.is_evaluation:
            self.evaluation_crew_ids.add(board.crew_id)
            return min(self.free_slot_count, MAX_EVALUATION_EXECUTIONS - self._evaluation_run_count)
        return self.free_slot_count

    def remove_crews(self, crew_ids: set[int]) -> None:
        """Remove the deleted `crew_ids` from the scheduling sets."""
        for tracked_ids in (self.backlogged_crew_ids, self.draining_crew_ids, self.evaluation_crew_ids):
            tracked_ids.difference_update(crew_ids)
        for crew_id in crew_ids:
            self.reconciled_versions.pop(crew_id, None)

    def take_snapshot(self) -> WorkerSnapshot:
        return WorkerSnapshot(dict(self.executions), dict(self.reserved_runs))

    def restore_snapshot(self, snapshot: WorkerSnapshot) -> None:
        self.executions = dict(snapshot.executions)
        self.reserved_runs = dict(snapshot.reserved_runs)

    def track_claims(self, claim_results: Mapping[RunClaim, bool]) -> None:
        """Keep the claims that succeeded in `claim_results`, and signal the end of each run that has no execution."""
        for claim, has_succeeded in claim_results.items():
            if not has_succeeded:
                claim.end_event.set()
                continue
            if previous_claim := self.claims.get(claim.run.task_id):
                previous_claim.end_event.set()
            self.claims[claim.run.task_id] = claim
        for task_id in set(self.claims).difference(self.executions):
            self.claims.pop(task_id).end_event.set()
