"""Renders the live parts of pages. Each change is rendered once, however many clients subscribe to the feed."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, Callable, Hashable
from dataclasses import dataclass, field
from uuid import UUID

from boards.realtime.change_watcher import BoardRevision, change_watcher
from crews.common.exceptions import NotFoundError
from crews.common.threads import run_in_thread

Fragments = dict[str, str]  # HTML by element id; a parent element precedes its children

_REFRESH_INTERVAL_SECONDS = 10  # some content changes with time alone, such as a queue block that expires
_MAX_RENDER_DUTY_CYCLE = 1 / 3  # the fraction of time that a feed may render, so a busy board can't starve its tasks
_RENDER_BURST_SECONDS = 0.15  # how far a feed may exceed the duty cycle, so a short burst of changes is not delayed
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Feed:
    """A live part of a page: how to render it, and which changes make it stale."""

    key: Hashable  # clients with equal keys get the same HTML, so the key must include their permissions
    render: Callable[[], Fragments] = field(compare=False)
    crew_ids: tuple[int, ...] = ()  # a change to any of these boards triggers a render
    root_task_id: UUID | None = None  # so does a change to any task in this tree
    delay_seconds: float = 0  # the delay before each render, which lets more urgent feeds render first


@dataclass(frozen=True)
class _FeedSnapshot:
    number: int
    fragments: Fragments
    frame: str | None  # the encoded difference from the previous snapshot


def _encode_changed_fragments(old: Fragments, new: Fragments) -> str | None:
    """Return the fragments of `new` that differ from `old` as JSON, or None if there are none."""
    changed = {element_id: html for element_id, html in new.items() if old.get(element_id) != html}
    return json.dumps(changed) if changed else None


class _FeedBroadcaster:
    """Renders one feed after each change, and shares the latest snapshot among its subscribers."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.subscriber_count = 0
        self.latest = _FeedSnapshot(0, {}, None)
        self.update_event = asyncio.Event()
        self._board_revisions: dict[int, BoardRevision] = {}
        self._revision: int | None = None
        self.task = asyncio.create_task(self._run_render_loop())

    async def _run_render_loop(self) -> None:
        clock = asyncio.get_running_loop().time
        cooldown_end = 0.0
        while True:
            await self._wait_for_change()
            if self.feed.delay_seconds:
                await asyncio.sleep(self.feed.delay_seconds)
            start_time = clock()
            try:
                fragments = await run_in_thread(self.feed.render)
            except NotFoundError:  # the subject was erased; the consumer's next access check closes the socket
                continue
            except Exception:
                log.exception("Rendering a live feed failed.")
                self._board_revisions = {}
                self._revision = None
                await asyncio.sleep(1)
                continue
            if frame := _encode_changed_fragments(self.latest.fragments, fragments):
                self.latest = _FeedSnapshot(self.latest.number + 1, fragments, frame)
                self.update_event.set()
                self.update_event = asyncio.Event()
            cooldown_end = max(cooldown_end, start_time) + min((clock() - start_time) / _MAX_RENDER_DUTY_CYCLE, 1)
            await asyncio.sleep(max(cooldown_end - clock() - _RENDER_BURST_SECONDS, 0))

    async def _wait_for_change(self) -> None:
        wait_tasks = [asyncio.create_task(self._wait_for_board_change(crew_id)) for crew_id in self.feed.crew_ids]
        if self.feed.root_task_id:
            wait_tasks.append(asyncio.create_task(self._wait_for_task_change(self.feed.root_task_id)))
        wait_tasks.append(asyncio.create_task(asyncio.sleep(_REFRESH_INTERVAL_SECONDS)))
        try:
            await asyncio.wait(wait_tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait_task in wait_tasks:
                wait_task.cancel()

    async def _wait_for_board_change(self, crew_id: int) -> None:
        last_revision = self._board_revisions.get(crew_id)
        self._board_revisions[crew_id] = await change_watcher.wait_for_board_change(crew_id, last_revision)

    async def _wait_for_task_change(self, task_id: UUID) -> None:
        state = await change_watcher.wait_for_task_state(task_id, lambda state: state.revision != self._revision)
        self._revision = state.revision


_broadcasters: dict[Feed, _FeedBroadcaster] = {}


async def stream_feed_frames(feed: Feed) -> AsyncGenerator[str]:
    """Yield all fragments of `feed` as one JSON frame, and then a frame for each change.

    A slow consumer gets one frame with the difference to the latest snapshot, so no backlog grows and no change is
    lost.
    """
    if feed not in _broadcasters:
        _broadcasters[feed] = _FeedBroadcaster(feed)
    broadcaster = _broadcasters[feed]
    snapshot = _FeedSnapshot(0, {}, None)
    broadcaster.subscriber_count += 1
    try:
        while True:
            if broadcaster.latest.number == snapshot.number:
                await broadcaster.update_event.wait()
            previous, snapshot = snapshot, broadcaster.latest
            if snapshot.number == previous.number + 1:
                frame = snapshot.frame
            else:
                frame = _encode_changed_fragments(previous.fragments, snapshot.fragments)
            if frame:
                yield frame
    finally:
        broadcaster.subscriber_count -= 1
        if not broadcaster.subscriber_count:
            _broadcasters.pop(feed).task.cancel()
