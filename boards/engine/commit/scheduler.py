"""The scheduler, which admits every run: for routing, a first run, a handoff, a retry or a recovery."""

from collections.abc import Callable, Collection
from heapq import nsmallest

from django.db.models import Min

from boards.cards.choices import ISOLATION_QUEUE, WRITES_DISABLED_QUEUE
from boards.cards.models.board import Board
from boards.cards.models.task import Task, TaskQuerySet
from boards.cards.transitions.assignment import overflow_task
from boards.conversation.transitions.snooze import wake_task
from boards.engine.commit.placement import IMMEDIATE_PLACEMENT, Placement, PlacementKind, PlacementPolicy
from boards.engine.commit.queue_reader import MAX_QUEUE_READS_PER_COMMIT, QueueEntry, QueueReader
from boards.engine.commit.task_cache import TaskCache, get_dirty_tasks
from boards.engine.commit.worker_state import WorkerState
from boards.engine.execution.next_operation import is_coordination_step

WAKEUP_BATCH_SIZE = 200


class Scheduler:
    """Admits the queued tasks of one commit's locked boards, within their concurrency limits, in `queue_order`.

    `on_admit` applies each admission, at most `max_admissions` times. Only a worker's commit has a `worker_state`.
    """

    def __init__(
        self,
        boards: Collection[Board],
        task_cache: TaskCache,
        worker_state: WorkerState | None,
        placement_policy: PlacementPolicy,
        on_admit: Callable[[Task, Placement], None],
        max_admissions: float,
    ) -> None:
        allowed_root_ids = worker_state.allowed_root_ids if worker_state else None
        self.unfinished_crew_ids: set[int] = set()  # scheduling stopped early, to keep this commit short
        self._readers = {board.crew_id: QueueReader(board, task_cache, allowed_root_ids) for board in boards}
        self._task_cache = task_cache
        self._worker_state = worker_state
        self._placement_policy = placement_policy
        self._on_admit = on_admit
        self._remaining_admissions = max_admissions

    def schedule_tasks(self) -> None:
        """Requeue the tasks whose wait is over, then admit as many tasks as the limits allow."""
        if not self._remaining_admissions:
            return
        readers = self._readers.values()
        if self._worker_state:
            for reader in readers:
                self._wake_deferred_tasks(reader.board)
                self._release_blocked_writes(reader)
                self._schedule_isolated_task(reader, self._worker_state)
        # A task that starts immediately may hand off, finish or wait, which lets others start.
        while self._admit_queued_tasks() or any(map(self._overflow_tasks, readers)):
            pass
        for crew_id, reader in self._readers.items():
            if reader.remaining_reads <= 0 or self._remaining_admissions <= 0:
                self.unfinished_crew_ids.add(crew_id)
            if self._worker_state and has_waiting_tasks(reader.board, self._worker_state):
                self._worker_state.backlogged_crew_ids.add(crew_id)
            elif self._worker_state:
                self._worker_state.backlogged_crew_ids.discard(crew_id)

    def _wake_deferred_tasks(self, board: Board) -> None:
        """Requeue the due tasks, drop expired blocks and set the next `wake_at` of `board`, if its last has passed."""
        if board.wake_at is None or board.wake_at > board.now:
            return
        crew_tasks = Task.objects.filter(crew=board.crew_id)
        self._requeue_tasks(board, crew_tasks.filter(wake_at__lte=board.now).order_by("wake_at"))
        for task in get_dirty_tasks(board):
            if task.wake_at and task.wake_at <= board.now:
                wake_task(task)
        board.state.queue_blocks = {
            queue_name: block for queue_name, block in board.state.queue_blocks.items() if block.until > board.now
        }
        wake_times = [
            crew_tasks.filter(wake_at__gt=board.now).aggregate(first=Min("wake_at"))["first"],
            crew_tasks.filter(overflow_at__gt=board.now).aggregate(first=Min("overflow_at"))["first"],
            *(block.until for block in board.state.queue_blocks.values()),
            *(wake_time for task in get_dirty_tasks(board) for wake_time in (task.wake_at, task.overflow_at)),
        ]
        upcoming = (wake_time for wake_time in wake_times if wake_time and wake_time > board.now)
        board.wake_at = board.now if board.crew_id in self.unfinished_crew_ids else min(upcoming, default=None)

    def _release_blocked_writes(self, reader: QueueReader) -> None:
        board = reader.board
        if board.runtime_config.global_settings.writes_enabled and board.get_counter(f"queue:{WRITES_DISABLED_QUEUE}"):
            blocked_tasks = reader.get_eligible_tasks().filter(queue=WRITES_DISABLED_QUEUE)
            self._requeue_tasks(board, blocked_tasks.order_by("queue_order"))

    def _requeue_tasks(self, board: Board, tasks: TaskQuerySet) -> None:
        """Put one batch of `tasks`, which were deferred or waiting for the write switch, back in their queues."""
        task_ids = list(tasks.values_list("pk", flat=True)[:WAKEUP_BATCH_SIZE])
        if len(task_ids) == WAKEUP_BATCH_SIZE:
            self.unfinished_crew_ids.add(board.crew_id)
        for task in self._task_cache.fetch_tasks(task_ids).values():
            if task.queue == WRITES_DISABLED_QUEUE or (task.wake_at and task.wake_at <= board.now):
                wake_task(task)

    def _schedule_isolated_task(self, reader: QueueReader, worker_state: WorkerState) -> None:
        """Start a task that is suspected of crashing workers, or drain this worker first so that it runs alone."""
        board = reader.board
        worker_state.draining_crew_ids.discard(board.crew_id)
        if worker_state.isolated_task_id not in worker_state.executions:
            worker_state.isolated_task_id = None
        if not board.get_counter(f"queue:{ISOLATION_QUEUE}") or not worker_state.is_accepting_tasks:
            return
        entries = reader.get_queue_heads({ISOLATION_QUEUE: MAX_QUEUE_READS_PER_COMMIT})
        for task in self._task_cache.fetch_tasks([entry.task_id for entry in entries]).values():
            if (
                task.queue == ISOLATION_QUEUE
                and worker_state.takes_queue(board, task.queue_name)
                and not board.get_block_reason(task.queue_name)
            ):
                if worker_state.executions or board.get_free_slot_count(task.queue_name) <= 0:
                    worker_state.draining_crew_ids.add(board.crew_id)
                else:
                    worker_state.isolated_task_id = task.pk
                    self._admit_task(task, IMMEDIATE_PLACEMENT)
                return

    def _admit_queued_tasks(self) -> bool:
        """Admit the tasks at the heads of the queues, and return whether there were any."""
        if self._remaining_admissions <= 0:
            return False
        placements: dict[tuple[int, str | None], Placement] = {}
        entries = self._select_entries(placements)
        tasks = [
            task
            for crew_id, reader in self._readers.items()
            for task in reader.fetch_tasks([entry for entry in entries if entry.crew_id == crew_id])
        ]
        has_admitted = False
        for task in sorted(tasks, key=lambda task: task.queue_order):
            # Starting an earlier task may have blocked the queue, or changed this task.
            placement = placements.get((task.crew_id, task.queue))
            if placement and task.queue and task.board.can_admit_from(task.queue) and self._remaining_admissions > 0:
                can_run_here = self._worker_state and self._worker_state.takes_queue(task.board, task.queue)
                is_immediate = can_run_here and is_coordination_step(task)
                self._admit_task(task, IMMEDIATE_PLACEMENT if is_immediate else placement)
                has_admitted = True
        return has_admitted

    def _select_entries(self, placements: dict[tuple[int, str | None], Placement]) -> list[QueueEntry]:
        """Return the entries to admit in order, and store the placement of each crew's queue in `placements`.

        The entries for this process's worker compete for its free slots, across crews.
        """
        shared_entries: list[QueueEntry] = []
        local_entries: list[QueueEntry] = []
        for crew_id, reader in self._readers.items():
            startable_counts = reader.board.get_startable_counts()
            capacity = self._worker_state.get_capacity(reader.board) if self._worker_state and startable_counts else 0
            shared_counts, local_counts = {}, {}
            for queue_name, count in startable_counts.items():
                if placement := self._placement_policy.get_placement(reader.board, queue_name):
                    placements[crew_id, queue_name] = placement
                    if placement.kind == PlacementKind.SHARED:
                        shared_counts[queue_name] = count
                    elif capacity > 0:
                        local_counts[queue_name] = min(count, capacity)
            if shared_counts:
                shared_entries += reader.get_queue_heads(shared_counts)
            if local_counts:
                local_entries += nsmallest(capacity, reader.get_queue_heads(local_counts))
        if self._worker_state and local_entries:
            local_entries = nsmallest(self._worker_state.free_slot_count, local_entries)
        return sorted(shared_entries + local_entries)

    def _overflow_tasks(self, reader: QueueReader) -> bool:
        """Move due tasks from agents with no free slot to the fallback's spare slots, and return whether any moved."""
        board = reader.board
        full_queues = {
            queue_name: count
            for queue_name, count in board.get_counters("overflow").items()
            if board.get_free_slot_count(queue_name) <= 0 and not board.runtime_config.get_pause_reason(queue_name)
        }
        fallback = board.runtime_config.latest_config.spec.fallback
        if not full_queues or (spare_slot_count := self._count_spare_slots(board, fallback)) <= 0:
            return False
        dirty_tasks = [task for task in get_dirty_tasks(board) if task.queue in full_queues and task.overflow_at]
        due_tasks = [task for task in dirty_tasks if task.overflow_at and task.overflow_at <= board.now]
        stored_count = sum(full_queues.values()) - len(dirty_tasks)
        entries = reader.get_first_entries(
            due_tasks, spare_slot_count, stored_count, queue__in=full_queues, overflow_at__lte=board.now
        )
        tasks = reader.fetch_tasks(entries)
        for task in tasks:
            overflow_task(task, fallback)
        return bool(tasks)

    def _count_spare_slots(self, board: Board, agent: str) -> int:
        """Return how many tasks `agent` could start now, besides those in its queue."""
        if agent not in board.runtime_config.latest_config.spec.agents or board.get_block_reason(agent):
            return 0
        spare_slot_count = board.get_free_slot_count(agent) - board.get_counter(f"queue:{agent}")
        placement = self._placement_policy.get_placement(board, agent)
        if placement is None:
            return 0
        if self._worker_state and placement.kind != PlacementKind.SHARED:
            return min(spare_slot_count, self._worker_state.free_slot_count)
        return spare_slot_count

    def _admit_task(self, task: Task, placement: Placement) -> None:
        self._remaining_admissions -= 1
        self._on_admit(task, placement)


def has_waiting_tasks(board: Board, worker_state: WorkerState) -> bool:
    """Return whether `board` has tasks that the worker of `worker_state` could start if it had room."""
    return bool(board.get_counter(f"queue:{ISOLATION_QUEUE}")) or any(
        worker_state.takes_queue(board, queue_name) for queue_name in board.get_startable_counts()
    )
