"""Finding the memories that a task may read, and those that are relevant to its request."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import log
from typing import Any
from uuid import UUID

from crews.accounts.selectors import filter_visible_sources
from crews.config.expressions import MissingValueError, get_value_at_path
from crews.config.schema.crew import CrewSpec
from crews.memory.models import Memory, MemoryKind, MemoryQuerySet

MAX_RECALLED_FACTS = 20
MAX_RECALLED_TASKS = 3
MAX_CANDIDATE_TASKS = 100
_MAX_REQUEST_LENGTH = 5000  # characters


@dataclass(frozen=True, slots=True)
class MemoryScope:
    """The crew, requester, bound attribute values and submitter that select which memories a task can use."""

    crew_id: int
    crew_slug: str
    requester: str
    bound: str
    source: str  # the id of the actor that submitted the task

    def list_memories(self, kind: MemoryKind) -> MemoryQuerySet:
        """Return the memories of `kind` that `source` may recall, newest first."""
        memories = Memory.objects.filter(crew=self.crew_id, requester=self.requester, bound=self.bound, kind=kind)
        sources = set(memories.values_list("source", flat=True).distinct())
        visible_sources = filter_visible_sources(self.source, sources, self.crew_slug)
        return memories.filter(source__in=visible_sources).order_by("-pk")

    def build_memory(self, **fields: Any) -> Memory:
        return Memory(crew_id=self.crew_id, requester=self.requester, bound=self.bound, source=self.source, **fields)


def build_memory_scope(
    crew_id: int, spec: CrewSpec, requester: str, attributes: Mapping[str, Any], source: str
) -> MemoryScope:
    """Return the scope of a task, which includes those of its `attributes` that the tools of `spec` bind.

    One requester may act for two accounts, and a tool's data about one must not be recalled for the other.
    """
    bound = {}
    for path in (path for tool in spec.tools.values() for path in tool.bind.values()):
        with suppress(MissingValueError):
            bound[path] = get_value_at_path(attributes, path)
    return MemoryScope(crew_id, spec.crew, requester, json.dumps(bound, sort_keys=True), source)


def retrieve_memories(
    scope: MemoryScope, request: str, filter_valid_task_ids: Callable[[list[UUID]], Collection[UUID]]
) -> list[Memory]:
    """Return the memories in `scope` to give an agent for `request`, oldest first.

    `filter_valid_task_ids` selects the tasks whose answers are still valid.
    """
    facts = list(scope.list_memories(MemoryKind.FACT))
    task_memories = list(scope.list_memories(MemoryKind.TASK)[:MAX_CANDIDATE_TASKS])
    if task_memories:
        valid_task_ids = filter_valid_task_ids([memory.card_id for memory in task_memories])
        task_memories = [memory for memory in task_memories if memory.card_id in valid_task_ids]
    if len(facts) > MAX_RECALLED_FACTS:
        facts = [fact for _, fact in _rank_by_relevance(request, facts)[:MAX_RECALLED_FACTS]]
    # The latest task is always recalled, because a follow-up such as “it happened again” shares no word with it.
    ranked_memories = _rank_by_relevance(request, task_memories[1:]) if task_memories[1:] else []
    related = [memory for score, memory in ranked_memories if score]
    return sorted([*facts, *task_memories[:1], *related[: MAX_RECALLED_TASKS - 1]], key=lambda memory: memory.pk)


def _rank_by_relevance(request: str, memories: Sequence[Memory]) -> list[tuple[float, Memory]]:
    """Score `memories` by the IDF of the terms that they share with `request`, best first. Ties keep their order."""
    from crews.knowledge.terms import extract_terms

    label_terms = set(extract_terms("Request Answer"))  # every task memory contains these labels
    request_terms = set(extract_terms(request[:_MAX_REQUEST_LENGTH])) - label_terms
    shared_terms = [request_terms.intersection(extract_terms(memory.text)) for memory in memories]
    document_frequencies = Counter(term for terms in shared_terms for term in terms)
    scores = [sum(log(1 + len(memories) / document_frequencies[term]) for term in terms) for terms in shared_terms]
    return sorted(zip(scores, memories, strict=True), key=lambda scored: -scored[0])


def format_memories(memories: Sequence[Memory]) -> str:
    labels: dict[str, str] = {MemoryKind.FACT: "Fact saved on", MemoryKind.TASK: "Earlier request, answered on"}
    return "\n\n".join(f"{labels[memory.kind]} {memory.saved_at:%Y-%m-%d}:\n{memory.text}" for memory in memories)
