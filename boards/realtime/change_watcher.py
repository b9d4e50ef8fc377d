"""Waits for changes to boards and tasks. Each poll makes at most two queries, however many callers are waiting."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from django.db import Error as DatabaseError

from boards.cards.models.board import Board
from boards.cards.models.task import Task
from boards.cards.values import is_finished_or_blocked
from boards.engine.worker.change_publisher import BOARD_CHANGES_GROUP
from boards.realtime.groups import subscribe_to_group
from crews.common.threads import run_in_thread

CHANGE_POLL_INTERVAL = 0.25  # seconds; commands publish no notification, and the channel layer may drop one


class BoardRevision(NamedTuple):
    """A board's change counters. Equal values mean that nothing on the board has changed."""

    revision: int
    config_revision: int


class TaskRevision(NamedTuple):
    revision: int
    status: str
    is_finished_or_blocked: bool  # the task will not progress without outside action


@dataclass(frozen=True, eq=False)
class _Waiter:
    key: int | UUID
    is_satisfied: Callable[[Any], bool]
    future: asyncio.Future[Any]


class ChangeWatcher:
    """Polls revisions for all waiters in this process. `run` must be running for any wait to complete."""

    def __init__(self) -> None:
        self._waiters: set[_Waiter] = set()
        self._poll_event: asyncio.Event | None = None

    async def wait_for_board_change(self, crew_id: int, last_revision: BoardRevision | None) -> BoardRevision:
        """Return the revision of the board of `crew_id` as soon as it differs from `last_revision`."""
        revision: BoardRevision = await self._wait_until(crew_id, lambda revision: revision != last_revision)
        return revision

    async def wait_for_task_state(self, task_id: UUID, is_satisfied: Callable[[TaskRevision], bool]) -> TaskRevision:
        """Return the state of `task_id` as soon as `is_satisfied` accepts it.

        The revision of a root task also increases when any of its descendants changes.
        """
        revision: TaskRevision = await self._wait_until(task_id, is_satisfied)
        return revision

    async def _wait_until(self, key: int | UUID, is_satisfied: Callable[[Any], bool]) -> Any:
        assert self._poll_event, "ChangeWatcher.run() has not been started"
        waiter = _Waiter(key, is_satisfied, asyncio.get_running_loop().create_future())
        self._waiters.add(waiter)
        self._poll_event.set()
        try:
            return await waiter.future
        finally:
            self._waiters.discard(waiter)

    async def run(self) -> None:
        """Poll until cancelled: on each change notification, and at an interval while there are waiters."""
        self._poll_event = poll_event = asyncio.Event()
        subscription = subscribe_to_group(BOARD_CHANGES_GROUP, lambda _: poll_event.set())
        await asyncio.gather(subscription, self._poll_revisions(poll_event))

    async def _poll_revisions(self, poll_event: asyncio.Event) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(poll_event.wait(), CHANGE_POLL_INTERVAL if self._waiters else None)
            poll_event.clear()
            if not (waiters := list(self._waiters)):
                continue
            try:
                revisions = await run_in_thread(_read_revisions, {waiter.key for waiter in waiters})
            except DatabaseError:
                continue
            for waiter in waiters:
                if waiter.key in revisions and not waiter.future.done() and waiter.is_satisfied(revisions[waiter.key]):
                    waiter.future.set_result(revisions[waiter.key])


def _read_revisions(keys: Collection[int | UUID]) -> dict[int | UUID, Any]:
    """Return the current revision for each of `keys`, which are crew ids (integers) or task ids (UUIDs)."""
    revisions: dict[int | UUID, Any] = {}
    if crew_ids := [key for key in keys if isinstance(key, int)]:
        rows = Board.objects.filter(pk__in=crew_ids).values_list("pk", "revision", "crew__config_revision")
        revisions |= {pk: BoardRevision(revision, config_revision) for pk, revision, config_revision in rows}
    if task_ids := [key for key in keys if isinstance(key, UUID)]:
        states = Task.objects.filter(pk__in=task_ids).values_list("pk", "revision", "status", "reason")
        revisions |= {
            pk: TaskRevision(revision, status, is_finished_or_blocked(status, reason))
            for pk, revision, status, reason in states
        }
    return revisions


change_watcher = ChangeWatcher()
