"""Encodes a task's state as server-sent events, relative to what the client has already received."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self
from uuid import UUID

from boards.cards.choices import EventKind
from boards.cards.models.history import Event
from boards.cards.models.task import Task
from boards.cards.serializers import responses
from boards.cards.serializers.tasks import (
    REQUESTER_EVENT_KINDS,
    can_see_unredacted_messages,
    get_task_redactor,
    serialize_event,
)
from crews.accounts.actor import Actor
from crews.common.exact_json import ExactEncoder
from crews.common.exceptions import FieldError, InvalidInputError
from crews.providers.messages import Json

# Ends the id of a `text` event, so that a client that resumes from that event can be sent a `retract`.
_PARTIAL_ID_SUFFIX = ".draft"


@dataclass(frozen=True, slots=True)
class TaskSnapshot:
    """A task's state at one revision, with the requester-visible events since the previous snapshot."""

    revision: int
    is_done: bool
    status: Json
    fencing_token: int | None  # only partial text with this token may be sent
    events: list[responses.Event]


def load_task_snapshot(task_id: UUID, after_seq: int, actor: Actor) -> TaskSnapshot | None:
    """Return the state of `task_id` with its events after `after_seq`, redacted for `actor`; None if it is deleted."""
    if (task := Task.objects.defer("answer", "output", "handoffs").filter(pk=task_id).first()) is None:
        return None
    events = Event.objects.filter(task=task, seq__gt=after_seq, seq__lte=task.seq, kind__in=REQUESTER_EVENT_KINDS)
    serialized_events = [serialize_event(event, None) for event in events.order_by("seq")]
    for reply in (event["data"] for event in serialized_events if event["kind"] == EventKind.REPLIED):
        if not can_see_unredacted_messages(task, actor):
            reply["message"] = get_task_redactor(task, actor).redact_text(reply["message"])
    return TaskSnapshot(
        task.revision,
        task.finished_at is not None,
        {"status": task.status, "waiting_for": task.waiting_for, "progress": task.progress},
        # While a message is pending, the model's current response will be discarded.
        task.fencing_token if task.worker is not None and not task.run.pending_messages else None,
        serialized_events,
    )


@dataclass(slots=True)
class EventStreamEncoder:
    """Tracks what one client has received, and encodes only what is new to it."""

    seq: int = 0
    status: Json | None = None
    fencing_token: int | None = None
    sent_text: str = ""
    needs_retraction: bool = False

    @classmethod
    def from_last_event_id(cls, last_event_id: str) -> Self:
        """Return an encoder that resumes after the `Last-Event-ID` header value `last_event_id`, which may be empty."""
        if not (match := re.fullmatch(rf"([0-9]{{0,9}})({re.escape(_PARTIAL_ID_SUFFIX)})?", last_event_id.strip())):
            raise InvalidInputError(FieldError("Last-Event-ID", "is not the id of an event of this stream"))
        return cls(int(match[1] or 0), needs_retraction=bool(match[2]))

    def encode_snapshot(self, snapshot: TaskSnapshot) -> Iterator[str]:
        """Yield the new events and status of `snapshot`, after completing or retracting any stale partial text."""
        if self.needs_retraction or (self.sent_text and snapshot.fencing_token != self.fencing_token):
            answer = snapshot.events[0]["data"].get("answer", "") if snapshot.events else ""
            if self.sent_text and answer.startswith(self.sent_text):
                yield from self.encode_partial_text(self.fencing_token, answer)
                self.sent_text = ""
            else:
                yield self._encode_retraction()
        self.fencing_token = snapshot.fencing_token
        for event in snapshot.events:
            self.seq = event["id"]
            yield _format_sse_event(event["kind"], event, str(self.seq))
        if snapshot.status != self.status and not snapshot.is_done:
            self.status = snapshot.status
            yield _format_sse_event("status", snapshot.status)

    def encode_partial_text(self, fencing_token: int | None, text: str) -> Iterator[str]:
        """Yield the unsent part of `text`, retracting sent text that it contradicts. Ignore a stale `fencing_token`."""
        if fencing_token != self.fencing_token or self.sent_text.startswith(text):
            return
        if not text.startswith(self.sent_text):
            yield self._encode_retraction()
        new_text = text[len(self.sent_text) :]
        self.sent_text = text
        yield _format_sse_event("text", {"text": new_text}, f"{self.seq}{_PARTIAL_ID_SUFFIX}")

    def _encode_retraction(self) -> str:
        self.sent_text = ""
        self.needs_retraction = False
        return _format_sse_event("retract", {}, str(self.seq))


def _format_sse_event(kind: str, data: Mapping[str, object], event_id: str = "") -> str:
    id_line = f"id: {event_id}\n" if event_id else ""
    return f"{id_line}event: {kind}\ndata: {json.dumps({'kind': kind, **data}, cls=ExactEncoder)}\n\n"
