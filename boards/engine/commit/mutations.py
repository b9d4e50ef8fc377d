"""The input and the output of a commit."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from boards.engine.commit.placement import Placement
from boards.engine.operations import Execution
from boards.engine.runs import Run, RunClaim


@dataclass(eq=False, slots=True)
class Mutation:
    """An action to apply to a task or a board in a commit."""

    crew_id: int
    task_id: UUID | None  # if None, `action` receives the board
    action: Callable[[Any], Any]
    execution: Execution | None = None  # set on an operation's result, which is dropped if this is stale
    ends_operation: bool = True  # false for one result among several reads
    is_fenced: bool = True  # false for the outcome of a write, which is recorded even if `execution` is stale
    claim: RunClaim | None = None  # set to start a run, in which case `action` is applied only if the claim succeeds

    @property
    def has_caller(self) -> bool:
        """Whether a caller waits for the result. Any other mutation is a worker's, and is safe to apply twice."""
        return self.execution is None and self.claim is None


def build_claim_mutation(run: Run) -> Mutation:
    return Mutation(run.crew_id, run.task_id, lambda _: None, claim=RunClaim(run))


@dataclass
class CommitResult:
    # Each action's return value or ApplicationError, and whether each claim succeeded.
    results: dict[Mutation, Any] = field(default_factory=dict)
    changed_crew_ids: set[int] = field(default_factory=set)
    admitted_runs: defaultdict[Placement, list[Run]] = field(default_factory=lambda: defaultdict(list))
    reschedule_crew_ids: set[int] = field(default_factory=set)  # crews whose scheduler stopped early
    backlogged_crew_ids: set[int] = field(default_factory=set)  # crews with tasks that wait for a worker with room
    has_new_wake_time: bool = False
    has_preempted_worker: bool = False  # it took a task from another process
