"""The registry of this process's open event streams, which share one text subscription and one API key check."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db import Error as DatabaseError

from boards.engine.worker.text_publisher import TEXT_STREAM_GROUP, TextDelta, text_stream_publisher
from boards.realtime.change_watcher import CHANGE_POLL_INTERVAL
from boards.realtime.groups import subscribe_to_group
from crews.accounts.actor import Actor
from crews.accounts.models import ApiKey
from crews.common.threads import run_in_thread


@dataclass(eq=False)
class StreamListener:
    actor: Actor
    fencing_token: int = 0  # of the execution that produced `partial_text`
    partial_text: str = ""
    is_revoked: bool = False
    update_event: asyncio.Event = field(default_factory=asyncio.Event)

    def apply_delta(self, delta: TextDelta) -> None:
        """Merge `delta` into `partial_text`, unless the delta is stale or out of sequence."""
        if delta.fencing_token > self.fencing_token:
            self.fencing_token = delta.fencing_token
            self.partial_text = ""
        # After a lost delta, only the next full text (offset 0) can be applied.
        if delta.fencing_token == self.fencing_token and delta.offset in (0, len(self.partial_text)):
            self.partial_text = self.partial_text[: delta.offset] + delta.text
            self.update_event.set()


class ListenerRegistry:
    def __init__(self) -> None:
        self._by_task_id: defaultdict[str, set[StreamListener]] = defaultdict(set)
        self._receiver_task: asyncio.Task[None] | None = None
        self._key_check_task: asyncio.Task[None] | None = None

    @contextmanager
    def register_listener(self, task_id: UUID, actor: Actor) -> Iterator[StreamListener]:
        """Yield a listener that gets the text deltas of `task_id`, and is flagged if the key of `actor` is revoked."""
        task_key = str(task_id)
        listener = StreamListener(actor)
        self._by_task_id[task_key].add(listener)
        if self._receiver_task is None or self._receiver_task.done():
            text_stream_publisher.server_loop = asyncio.get_running_loop()
            self._receiver_task = asyncio.create_task(subscribe_to_group(TEXT_STREAM_GROUP, self._dispatch_deltas))
        if self._key_check_task is None or self._key_check_task.done():
            self._key_check_task = asyncio.create_task(self._check_keys())
        try:
            yield listener
        finally:
            self._by_task_id[task_key].remove(listener)
            if not self._by_task_id[task_key]:
                del self._by_task_id[task_key]

    def _dispatch_deltas(self, message: dict[str, Any]) -> None:
        for delta in map(TextDelta._make, message["pieces"]):
            for listener in self._by_task_id.get(delta.task_id, ()):
                listener.apply_delta(delta)

    async def _check_keys(self) -> None:
        """Flag listeners whose API key is revoked. This polls, because a command revokes keys without notification."""
        while self._by_task_id:
            listeners = [
                listener
                for group in self._by_task_id.values()
                for listener in group
                if not listener.actor.token_task_id
            ]
            if listeners:
                with suppress(DatabaseError):
                    active_ids = await run_in_thread(_filter_active_keys, {listener.actor.id for listener in listeners})
                    for listener in listeners:
                        if listener.actor.id not in active_ids:
                            listener.is_revoked = True
                            listener.update_event.set()
            await asyncio.sleep(CHANGE_POLL_INTERVAL)


def _filter_active_keys(actor_ids: set[str]) -> set[str]:
    keys = ApiKey.objects.filter(pk__in=[actor_id.removeprefix("key:") for actor_id in actor_ids], revoked_at=None)
    return {f"key:{pk}" for pk in keys.values_list("pk", flat=True)}


listener_registry = ListenerRegistry()
