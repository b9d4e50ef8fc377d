"""Serializes memories for pages and REST, redacted like the tasks that they came from."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from crews.accounts.actor import Actor
from crews.accounts.selectors import get_isolated_key_names
from crews.common.schemas import ResponseSchema
from crews.config.models import Crew
from crews.config.redaction import build_redactor
from crews.memory.models import Memory, MemoryKind
from crews.secrets.redaction import Redactor
from crews.secrets.services import read_secrets


class ShownMemory(ResponseSchema):
    id: UUID
    requester: str
    bound: dict[str, Any]
    """The values of the bound attributes that it belongs to, by path."""
    kind: MemoryKind
    text: str
    task: UUID
    """The card that it came from."""
    private_to: str | None
    """The name of the submitter key whose cards alone recall it, or null if it is shared."""
    saved_at: datetime
    corrected_by: str | None


def build_memory_redactor(crew: Crew) -> Redactor:
    return build_redactor(read_secrets().values(), crew.config.spec.scrub)


def serialize_memories(crew: Crew, memories: Sequence[Memory], actor: Actor) -> list[ShownMemory]:
    """Return each of `memories` as `actor` may see it. An operator sees personal data, in order to correct it."""
    redactor = build_memory_redactor(crew)
    if actor.has_permission("operate", crew.slug):
        redactor = redactor.keep_personal_data()
    isolated_key_names = get_isolated_key_names({memory.source for memory in memories}, crew.slug)
    return [_serialize_memory(memory, redactor, isolated_key_names.get(memory.source)) for memory in memories]


def _serialize_memory(memory: Memory, redactor: Redactor, private_to: str | None) -> ShownMemory:
    # A redacted field is configured by the last segment of its path.
    bound = {path: redactor.redact_value(value, path.rpartition(".")[2]) for path, value in memory.bound_values.items()}
    return ShownMemory(
        id=memory.id,
        requester=memory.requester,
        kind=MemoryKind(memory.kind),
        saved_at=memory.saved_at,
        corrected_by=memory.corrected_by,
        bound=bound,
        text=redactor.redact_text(memory.text),
        task=memory.card_id,
        private_to=private_to,
    )
