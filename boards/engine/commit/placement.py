"""Choosing how an admitted run reaches a worker."""

import math
import random
from enum import Enum, auto
from itertools import batched
from typing import NamedTuple

from django.conf import settings

from boards.cards.models.board import Board
from boards.engine.broker import Broker, get_direct_queue
from boards.engine.commit.worker_state import WorkerState
from boards.engine.runs import Run, RunMessage
from boards.engine.worker_registry import LiveWorker, worker_registry

MAX_RUNS_PER_MESSAGE = 32  # a message costs about as much CPU as a model call


class PlacementKind(Enum):
    SHARED = auto()  # a message, which another worker may get
    RESERVED = auto()  # a message that only this process's worker gets, which holds a slot for it
    IMMEDIATE = auto()  # no message: this worker has no broker, and starts the run in the same commit


class Placement(NamedTuple):
    kind: PlacementKind
    broker_queue: str = ""
    consumer_count: int = 1

    def build_messages(self, runs: list[Run]) -> list[RunMessage]:
        """Divide `runs` among as few messages as give each consumer of the queue an equal share."""
        message_count = self.consumer_count * math.ceil(len(runs) / (self.consumer_count * MAX_RUNS_PER_MESSAGE))
        batches = batched(runs, math.ceil(len(runs) / message_count), strict=False)
        return [RunMessage(self.broker_queue, batch) for batch in batches]


IMMEDIATE_PLACEMENT = Placement(PlacementKind.IMMEDIATE)


class PlacementPolicy:
    """Places the runs of one commit, which has a `worker_state` only in a worker.

    Runs are not admitted while every worker of their queue is full. Each worker then admits runs for itself as its
    slots become free, so the broker holds no backlog and the scheduler's order applies across crews.
    """

    def __init__(self, worker_state: WorkerState | None, broker: Broker | None) -> None:
        self._worker_state = worker_state
        self._can_publish = broker is not None and (worker_state is None or broker.is_working)
        self._has_fresh_workers = False

    def get_placement(self, board: Board, queue_name: str) -> Placement | None:
        """Return the placement of a run from `queue_name` on `board`, or None if no worker can take it now."""
        state = self._worker_state
        worker_queue = board.runtime_config.get_worker_queue(queue_name)
        is_local = state is not None and worker_queue in state.queues
        if not self._can_publish:
            return IMMEDIATE_PLACEMENT if is_local else None
        other_workers = self._list_other_workers(worker_queue)
        available_names = [worker.name for worker in other_workers if worker.is_available]
        # Each worker limits its own runs of evaluations, so it alone can admit them.
        if available_names and not board.runtime_config.crew.is_evaluation:
            is_this_worker_unavailable = is_local and state is not None and state.free_slot_count <= 0
            if is_this_worker_unavailable or len(available_names) < len(other_workers):
                return Placement(PlacementKind.SHARED, get_direct_queue(random.choice(available_names)))
            return Placement(PlacementKind.SHARED, worker_queue, len(other_workers) + is_local)
        if is_local and state:
            return Placement(PlacementKind.RESERVED, get_direct_queue(state.name) if other_workers else worker_queue)
        return None

    def _list_other_workers(self, worker_queue: str) -> list[LiveWorker]:
        if settings.EMBEDDED:
            return []
        own_id = self._worker_state and self._worker_state.worker_id
        workers = [
            worker
            for worker in worker_registry.get_workers()
            if worker_queue in worker.queues and worker.worker_id != own_id
        ]
        if own_id is None and not self._has_fresh_workers and not any(worker.is_available for worker in workers):
            # A worker keeps the cache current by polling. Any other process must look again before it gives up.
            self._has_fresh_workers = True
            worker_registry.expire_cache()
            return self._list_other_workers(worker_queue)
        return workers
