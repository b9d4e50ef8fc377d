"""Streaming partial answers to the web processes through the channel layer, which may lose any message."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from channels.layers import get_channel_layer

from crews.agents.answer_marker import extract_partial_answer
from crews.common.text import sanitize_text

TEXT_STREAM_GROUP = "drafts"
_MIN_SEND_INTERVAL_SECONDS = 0.05
_FULL_TEXT_INTERVAL_SECONDS = 1.0  # for a subscriber that joined late or missed a delta
_CLAIM_OVERLAP_CHARS = 400  # checked again with each delta, since a claim may begin in earlier text
log = logging.getLogger(__name__)


class TextDelta(NamedTuple):
    task_id: str
    fencing_token: int  # the text is stale once the task's token differs
    offset: int
    text: str  # replaces everything from `offset` on


@dataclass(eq=False)
class _PartialResponse:
    task_id: UUID
    fencing_token: int
    claim_detector: Callable[[str], bool]
    is_withheld: bool = False  # the text may claim an action, so the rest waits for the claim check
    chunks: list[str] = field(default_factory=list)
    sent_text: str = ""
    next_full_text_at: float = 0.0

    def get_next_delta(self) -> TextDelta | None:
        """Return the unsent text, or periodically the full text.

        Return None if nothing is new or the text is withheld.
        """
        text = extract_partial_answer(sanitize_text("".join(self.chunks)))
        is_full_text = time.monotonic() >= self.next_full_text_at or not text.startswith(self.sent_text)
        if not text or (text == self.sent_text and not is_full_text):
            return None
        screened_length = len(self.sent_text) if text.startswith(self.sent_text) else 0
        self.is_withheld = self.is_withheld or self.claim_detector(
            text[max(screened_length - _CLAIM_OVERLAP_CHARS, 0) :]
        )
        if self.is_withheld:
            return None
        if is_full_text:
            self.next_full_text_at = time.monotonic() + _FULL_TEXT_INTERVAL_SECONDS
        offset = 0 if is_full_text else len(self.sent_text)
        self.sent_text = text
        return TextDelta(str(self.task_id), self.fencing_token, offset, text[offset:])


class TextStreamPublisher:
    """Publishes the deltas of all of this process's partial responses, batched in one message at a time."""

    def __init__(self) -> None:
        self.server_loop: asyncio.AbstractEventLoop | None = None  # the in-memory layer works on that loop alone
        self._partial_responses: set[_PartialResponse] = set()
        self._sender: asyncio.Task[None] | None = None

    @contextmanager
    def open_stream(
        self, task_id: UUID, fencing_token: int, claim_detector: Callable[[str], bool]
    ) -> Iterator[Callable[[str], None]]:
        """Yield a callback for a response's chunks, which are published until `claim_detector` flags them."""
        response = _PartialResponse(task_id, fencing_token, claim_detector)
        self._partial_responses.add(response)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._publish_deltas())
        try:
            yield response.chunks.append
        finally:
            self._partial_responses.remove(response)

    async def _publish_deltas(self) -> None:
        while self._partial_responses:
            if deltas := [list(delta) for response in self._partial_responses if (delta := response.get_next_delta())]:
                try:
                    async with asyncio.timeout(2):
                        await self._send_message({"type": "drafts.grew", "pieces": deltas})
                except Exception as error:
                    log.info("Publishing partial text failed: %s", error)
            await asyncio.sleep(_MIN_SEND_INTERVAL_SECONDS)

    async def _send_message(self, message: dict[str, object]) -> None:
        if layer := get_channel_layer():
            loop = self.server_loop or asyncio.get_running_loop()
            await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(layer.group_send(TEXT_STREAM_GROUP, message), loop)
            )


text_stream_publisher = TextStreamPublisher()
