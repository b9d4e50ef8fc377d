"""The request and response schemas of a person's side of a conversation."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from boards.cards.choices import TaskStatus
from boards.cards.models.task import Task
from boards.cards.selectors import QueueInspector
from boards.cards.serializers.requests import NonBlankMessage
from boards.cards.serializers.tasks import get_task_redactor
from boards.conversation.models import MAX_TAG_LENGTH, SavedReply
from boards.conversation.placeholders import check_placeholders, fill_reply_placeholders
from boards.conversation.transitions.suggestions import get_latest_suggestion
from crews.accounts.actor import Actor
from crews.common.inputs import Body, Label
from crews.common.schemas import ResponseSchema, UuidString
from crews.config.schema.fields import build_validator, check_not_blank

_MAX_SAVED_REPLY_LENGTH = 10_000


def normalize_tag(text: str) -> str:
    """Return `text` in lower case and with single spaces, or raise `ValueError` if it can't be a tag."""
    tag = " ".join(text.lower().split())
    if not 0 < len(tag) <= MAX_TAG_LENGTH or "," in tag:
        raise ValueError(f"must have 1 to {MAX_TAG_LENGTH} characters, and no comma")
    return tag


def _parse_timestamp(value: Any) -> datetime:
    try:
        timestamp = datetime.fromisoformat(value)
        if timestamp.tzinfo:
            return timestamp.astimezone(UTC)
    except TypeError, ValueError, OverflowError:
        pass
    raise ValueError("must be a time with its zone, such as 2027-03-01T09:00:00Z")


Tag = Annotated[Label, AfterValidator(normalize_tag)]


class PersonsMessage(Body):
    message: NonBlankMessage
    """What the requester is told."""


class Snooze(Body):
    until: Annotated[datetime, BeforeValidator(_parse_timestamp)] | None = None
    """When the card returns, within a year. Null ends a snooze."""

    @model_validator(mode="before")
    @classmethod
    def _require_until(cls, data: Any) -> Any:
        if data == {}:
            raise ValueError("give `until`: a time, or null")
        return data


class TagChange(Body):
    add: list[Tag] = []
    """Tags are stored in lower case."""
    remove: list[Tag] = []


class NewSavedReply(Body):
    name: Annotated[Label, Field(max_length=100), build_validator(check_not_blank)]
    text: Annotated[NonBlankMessage, Field(max_length=_MAX_SAVED_REPLY_LENGTH), AfterValidator(check_placeholders)]
    """It may hold `{requester}`, `{number}`, `{external_id}`, `{crew}`, `{me}` and `{attributes.PATH}`."""


class ShownSavedReply(ResponseSchema):
    id: int
    name: str
    text: str


class FilledSavedReply(ShownSavedReply):
    missing: list[str]
    """The placeholders that are still in `text`, because the card has no value for them."""


class Suggestion(ResponseSchema):
    id: UuidString | None
    """The child card that drafts it, which has its steps and usage."""
    status: Literal["none", "pending", "ready", "failed"]
    """`none` until a suggestion is requested."""
    text: str | None
    reason: str | None
    """Why it is still pending, or why it failed."""


def serialize_saved_reply(reply: SavedReply) -> ShownSavedReply:
    return ShownSavedReply(id=reply.pk, name=reply.name, text=reply.text)


def serialize_filled_reply(reply: SavedReply, task: Task, actor: Actor) -> FilledSavedReply:
    """Return `reply` as `actor` would send it on `task`."""
    values = {
        "requester": task.request.requester,
        "number": task.number,
        "external_id": task.request.external_id,
        "crew": task.crew.name,
        "me": actor.name,
        "attributes": get_task_redactor(task, actor).redact_value(task.request.attributes),
    }
    text, missing = fill_reply_placeholders(reply.text, values)
    return FilledSavedReply(id=reply.pk, name=reply.name, text=text, missing=missing)


def serialize_latest_suggestion(task: Task) -> Suggestion:
    """Return the latest suggestion for `task`, which must be loaded with its tree."""
    if (child := get_latest_suggestion(task)) is None:
        return Suggestion(id=None, status="none", text=None, reason=None)
    redactor = task.board.runtime_config.get_redactor(child.config).keep_personal_data()
    if child.status == TaskStatus.RESOLVED:
        return Suggestion(id=str(child.pk), status="ready", text=redactor.redact_text(child.answer or ""), reason=None)
    reason = QueueInspector(task.board).get_wait_reason(child)
    return Suggestion(
        id=str(child.pk),
        status="failed" if child.finished_at else "pending",
        text=None,
        reason=redactor.redact_text(reason.message) if reason else None,
    )
