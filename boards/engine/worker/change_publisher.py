"""Notifying every web process, through the channel layer, that boards have changed."""

import asyncio
import logging

from channels.layers import get_channel_layer

from boards.engine.commit.mutations import CommitResult

BOARD_CHANGES_GROUP = "boards"
_MIN_PUBLISH_INTERVAL_SECONDS = 0.01
log = logging.getLogger(__name__)


class BoardChangePublisher:
    """A commit listener that publishes the ids of changed crews.

    Receivers read the changes from the database, which they also poll in case a message is lost.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._pending_crew_ids: set[int] = set()
        self._sender: asyncio.Task[None] | None = None

    def __call__(self, result: CommitResult) -> None:
        if result.changed_crew_ids and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._add_crews, result.changed_crew_ids)

    def _add_crews(self, crew_ids: set[int]) -> None:
        self._pending_crew_ids |= crew_ids
        if self._sender is None or self._sender.done():
            self._sender = self._loop.create_task(self._publish_changes())

    async def _publish_changes(self) -> None:
        layer = get_channel_layer()
        while layer and self._pending_crew_ids:
            crew_ids, self._pending_crew_ids = self._pending_crew_ids, set()
            try:
                async with asyncio.timeout(2):
                    await layer.group_send(BOARD_CHANGES_GROUP, {"type": "boards.changed", "crews": sorted(crew_ids)})
            except Exception as error:
                log.info("Publishing board changes failed: %s", error)
            await asyncio.sleep(_MIN_PUBLISH_INTERVAL_SECONDS)
