"""A task's server-sent event stream. It waits on the event loop, and uses a thread only to load a changed task."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from functools import partial

from django.db import Error as DatabaseError
from django.http import StreamingHttpResponse

from boards.cards.models.task import Task
from boards.cards.transitions.stream_subscribers import SUBSCRIBER_TTL, add_subscriber, remove_subscriber
from boards.engine.commit.mutations import Mutation
from boards.engine.commit.writer import writer
from boards.realtime.change_watcher import change_watcher
from boards.realtime.event_stream.frames import EventStreamEncoder, TaskSnapshot, load_task_snapshot
from boards.realtime.event_stream.listeners import StreamListener, listener_registry
from crews.accounts.actor import Actor
from crews.common.threads import run_in_thread

SSE_MEDIA_TYPE = "text/event-stream"
HEARTBEAT_SECONDS = 15.0  # proxies close idle connections
_RENEWAL_INTERVAL_SECONDS = SUBSCRIBER_TTL.total_seconds() - 4 * HEARTBEAT_SECONDS


def build_stream_response(task: Task, actor: Actor, last_event_id: str) -> StreamingHttpResponse:
    """Return the event stream of `task` as `actor` may see it, resuming after `last_event_id`."""
    encoder = EventStreamEncoder.from_last_event_id(last_event_id)
    encoder.seq = min(encoder.seq, task.seq)
    headers = {"Cache-Control": "no-store, no-transform", "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(_stream_events(task, actor, encoder), content_type=SSE_MEDIA_TYPE, headers=headers)


async def _stream_events(task: Task, actor: Actor, encoder: EventStreamEncoder) -> AsyncIterator[str]:
    """Yield events, partial text and heartbeats until `task` ends or the key of `actor` is revoked."""
    subscriber_id = secrets.token_hex(4)
    renew_at = 0.0
    with ExitStack() as stack:
        listener = stack.enter_context(listener_registry.register_listener(task.pk, actor))
        while (snapshot := await _load_snapshot_with_retry(task, encoder.seq, actor)) and not listener.is_revoked:
            if not snapshot.is_done and time.monotonic() >= renew_at:
                if not renew_at:
                    stack.callback(_submit_action, task, partial(remove_subscriber, subscriber_id=subscriber_id))
                _submit_action(task, partial(add_subscriber, subscriber_id=subscriber_id))
                renew_at = time.monotonic() + _RENEWAL_INTERVAL_SECONDS
            yield "".join(encoder.encode_snapshot(snapshot)) or ":\n\n"
            if snapshot.is_done:
                return
            change_task = asyncio.create_task(_wait_for_change(task, snapshot, listener))
            try:
                while not (change_task.done() or listener.is_revoked):
                    listener.update_event.clear()
                    if text := "".join(encoder.encode_partial_text(listener.fencing_token, listener.partial_text)):
                        yield text
                    else:
                        await listener.update_event.wait()
            finally:
                change_task.cancel()


def _submit_action(task: Task, action: Callable[[Task], None]) -> None:
    """Submit `action` on `task` without waiting. A failure only affects whether the answer is streamed."""
    writer.submit_mutation(Mutation(task.crew_id, task.pk, action))


async def _load_snapshot_with_retry(task: Task, after_seq: int, actor: Actor) -> TaskSnapshot | None:
    while True:
        with suppress(DatabaseError):
            return await run_in_thread(load_task_snapshot, task.pk, after_seq, actor)
        await asyncio.sleep(1)


async def _wait_for_change(task: Task, snapshot: TaskSnapshot, listener: StreamListener) -> None:
    """Wake `listener` once `task` differs from `snapshot`, or a heartbeat is due."""
    with suppress(TimeoutError):
        async with asyncio.timeout(HEARTBEAT_SECONDS):
            await change_watcher.wait_for_task_state(task.pk, lambda state: state.revision != snapshot.revision)
    listener.update_event.set()
