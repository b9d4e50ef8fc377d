"""Saving, correcting and deleting memories."""

from datetime import datetime
from uuid import UUID, uuid7

from crews.accounts.actor import Actor
from crews.common.clock import get_current_time
from crews.common.exceptions import ApplicationError, FieldError, InvalidInputError, NotFoundError
from crews.common.text import is_storable, sanitize_text
from crews.config.models import Crew
from crews.memory.models import Memory, MemoryKind
from crews.memory.selectors import MemoryScope
from crews.memory.serializers import build_memory_redactor
from crews.secrets.mask_restoration import restore_text

MAX_MEMORY_LENGTH = 2000
MAX_FACT_LENGTH = 500
MAX_FACTS_PER_SCOPE = 200
_MAX_EXCERPT_LENGTH = 600


def get_visible_memory(actor: Actor, memory_id: UUID) -> Memory:
    if memory := Memory.objects.visible_to(actor).select_related("crew").filter(pk=memory_id).first():
        return memory
    raise NotFoundError("There is no such memory. It may have been deleted.")


def update_memory(actor: Actor, memory: Memory, text: str) -> None:
    """Replace the text of `memory` with `text`, in which redaction masks are restored to their original values."""
    actor.require_permission("operate", memory.crew.slug)
    text = text.replace("\r\n", "\n").strip()
    if not 0 < len(text) <= MAX_MEMORY_LENGTH or not is_storable(text):
        raise InvalidInputError(FieldError("text", f"must have 1 to {MAX_MEMORY_LENGTH:,} characters, and no NUL"))
    text = restore_text(text, memory.text, build_memory_redactor(memory.crew), "text")
    memory.text = text
    memory.corrected_by = actor.name
    if not Memory.objects.filter(pk=memory.pk).update(text=text, corrected_by=actor.name):
        raise NotFoundError("This memory has just been deleted.")


def delete_memory(actor: Actor, memory: Memory) -> None:
    actor.require_permission("operate", memory.crew.slug)
    Memory.objects.filter(pk=memory.pk).delete()


def delete_requester_memories(actor: Actor, crew: Crew, requester: str) -> int:
    """Delete the memories of `requester` for every value of the bound attributes, and return their count."""
    actor.require_permission("operate", crew.slug)
    return Memory.objects.filter(crew=crew, requester=requester).delete()[0]


def save_fact(scope: MemoryScope, fact: str, task_id: UUID) -> None:
    """Save `fact` in `scope`, unless the scope already has it."""
    fact = " ".join(sanitize_text(fact).split())
    if not 0 < len(fact) <= MAX_FACT_LENGTH:
        raise ApplicationError(f"A fact has 1 to {MAX_FACT_LENGTH} characters.")
    existing_facts = [text.casefold() for text in scope.list_memories(MemoryKind.FACT).values_list("text", flat=True)]
    if fact.casefold() in existing_facts:
        return
    if len(existing_facts) >= MAX_FACTS_PER_SCOPE:
        raise ApplicationError(
            f"This requester's memory is full, at {MAX_FACTS_PER_SCOPE} facts. A person can delete some."
        )
    memory = scope.build_memory(
        id=uuid7(), kind=MemoryKind.FACT, text=fact, card_id=task_id, saved_at=get_current_time()
    )
    memory.save(force_insert=True)


def build_task_memory(scope: MemoryScope, task_id: UUID, message: str, answer: str, now: datetime) -> Memory:
    """Return an unsaved memory of `message` and `answer`, so that it can be committed together with its task."""
    text = f"Request: {_build_excerpt(message)}\nAnswer: {_build_excerpt(answer)}"
    return scope.build_memory(id=task_id, kind=MemoryKind.TASK, text=text, card_id=task_id, saved_at=now)


def _build_excerpt(text: str) -> str:
    excerpt = " ".join(text[:_MAX_EXCERPT_LENGTH].split())
    return f"{excerpt}…" if len(text) > _MAX_EXCERPT_LENGTH else excerpt
