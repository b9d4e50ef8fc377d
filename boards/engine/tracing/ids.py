"""Trace and span ids that every process derives from a task's id, so that no context is stored or propagated."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from uuid import UUID

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

_task_id: ContextVar[UUID | None] = ContextVar("task_id", default=None)


def derive_trace_id(root_id: UUID) -> int:
    """Hash `root_id`, since ratio samplers need uniform bits, which a UUID's version and variant are not."""
    return int.from_bytes(sha256(root_id.bytes).digest()[:16])


def derive_span_id(task_id: UUID) -> int:
    return int.from_bytes(sha256(task_id.bytes).digest()[16:24])


@contextmanager
def use_derived_ids(task_id: UUID) -> Iterator[None]:
    """Give the span that the block starts the ids derived from `task_id`."""
    token = _task_id.set(task_id)
    try:
        yield
    finally:
        _task_id.reset(token)


class TaskIdGenerator(RandomIdGenerator):
    """Generates random ids, except within `use_derived_ids`."""

    def generate_trace_id(self) -> int:
        task_id = _task_id.get()
        return derive_trace_id(task_id) if task_id else super().generate_trace_id()

    def generate_span_id(self) -> int:
        task_id = _task_id.get()
        return derive_span_id(task_id) if task_id else super().generate_span_id()

    def is_trace_id_random(self) -> bool:
        return False
