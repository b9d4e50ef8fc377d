"""Reading the heads of one locked board's queues, within one commit's limit on reads."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q

from boards.cards.models.board import Board
from boards.cards.models.task import Task, TaskQuerySet
from boards.engine.commit.task_cache import TaskCache, get_dirty_tasks

MAX_QUEUE_READS_PER_COMMIT = 64  # reading more tasks would hold the board's lock for too long


class QueueEntry(NamedTuple):
    queue_order: int
    task_id: UUID
    crew_id: int


class QueueReader:
    """Given `allowed_root_ids`, as in a command's worker, it reads only the tasks of those trees."""

    def __init__(self, board: Board, task_cache: TaskCache, allowed_root_ids: Collection[UUID] | None) -> None:
        self.board = board
        self.remaining_reads = MAX_QUEUE_READS_PER_COMMIT
        self._task_cache = task_cache
        self._allowed_root_ids = allowed_root_ids

    def get_eligible_tasks(self) -> TaskQuerySet:
        tasks = Task.objects.filter(crew=self.board.crew_id)
        root_ids = self._allowed_root_ids
        return tasks.filter(Q(pk__in=root_ids) | Q(root__in=root_ids)) if root_ids else tasks

    def get_queue_heads(self, counts: Mapping[str, int]) -> list[QueueEntry]:
        """Return the first entries of each queue in `counts`, up to its count."""
        dirty_tasks_by_queue = defaultdict(list)
        for task in get_dirty_tasks(self.board):
            if task.queue in counts:
                dirty_tasks_by_queue[task.queue].append(task)
        entries = []
        for queue_name, count in counts.items():
            dirty_tasks = dirty_tasks_by_queue[queue_name]
            stored_count = self.board.get_counter(f"queue:{queue_name}") - len(dirty_tasks)
            entries += self.get_first_entries(dirty_tasks, count, stored_count, queue=queue_name)
        return entries

    def get_first_entries(
        self, dirty_tasks: list[Task], count: int, stored_count: int, **filters: Any
    ) -> list[QueueEntry]:
        """Return the first `count` entries among `dirty_tasks` and the `stored_count` rows that match `filters`.

        The rows of the tasks that this commit has changed are stale, and are ignored.
        """
        root_ids = self._allowed_root_ids
        entries = [
            (task.queue_order, task.pk) for task in dirty_tasks if not root_ids or (task.root_id or task.pk) in root_ids
        ]
        if stored_count > 0:
            if self.remaining_reads <= 0:
                return []
            count = min(count, self.remaining_reads)
            dirty_ids = {task.pk for task in get_dirty_tasks(self.board)}
            rows = self.get_eligible_tasks().filter(**filters).order_by("queue_order").values_list("queue_order", "pk")
            entries += [row for row in rows[: count + len(dirty_ids)] if row[1] not in dirty_ids]
        return [QueueEntry(*entry, self.board.crew_id) for entry in sorted(entries)[:count]]

    def fetch_tasks(self, entries: list[QueueEntry]) -> list[Task]:
        """Return the tasks of `entries`, up to the first that would exceed this commit's limit on reads."""
        dirty_ids = {task.pk for task in get_dirty_tasks(self.board)}
        selected_ids = []
        for entry in entries:
            if entry.task_id not in dirty_ids:
                if self.remaining_reads <= 0:
                    break
                self.remaining_reads -= 1
            selected_ids.append(entry.task_id)
        return list(self._task_cache.fetch_tasks(selected_ids).values())
