"""Adding, editing and deleting a crew's routing examples. Each change increments a counter that schedules refits."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet

from crews.accounts.actor import Actor
from crews.common.clock import get_current_time
from crews.common.exceptions import FieldError, InvalidInputError, NotFoundError
from crews.common.normalization import normalize_case_and_spacing
from crews.common.tabular.columns import DESTINATION_ALIASES, MESSAGE_ALIASES
from crews.common.tabular.reader import read_table
from crews.common.tabular.types import Table, TableOptions, TableSchema
from crews.common.text import is_storable
from crews.config.crew_config import CrewConfig
from crews.config.models import Crew
from routing.models import LabelledMessage, Outcome, Source, TrainingState

MAX_EXAMPLE_LENGTH = 4_000  # the router ignores the rest of a message
EXAMPLE_BATCH_SIZE = 500
_MAX_ROW_ERRORS = 20
_TABLE_SCHEMA = TableSchema(
    fields=("text", "agent"),
    required=("text", "agent"),
    aliases={"text": MESSAGE_ALIASES, "agent": DESTINATION_ALIASES},
)
_UPSERT_FIELDS = [
    *("text", "destination", "source", "leave_to_llm", "sample_weight", "version", "author", "labelled_at"),
    *("embedder", "embedding"),
]


class LabelledRow(NamedTuple):
    text: str
    destination: str | None


def hash_text(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


def read_labelled_rows(config: CrewConfig, content: bytes, options: TableOptions) -> Table[LabelledRow]:
    """Parse `content`, a table with the columns `text` and `agent`. InvalidInputError lists any invalid rows."""
    table = read_table(content, _TABLE_SCHEMA, options)
    rows, errors = [], []
    for line, row in table.rows:
        try:
            rows.append(validate_labelled_row(config, row))
        except InvalidInputError as error:
            errors += [FieldError(field_error.field, field_error.message, line) for field_error in error.field_errors]
            if len(errors) >= _MAX_ROW_ERRORS:
                break
    if errors:
        raise InvalidInputError(*errors)
    return Table(rows, table.notes)


def validate_labelled_row(config: CrewConfig, row: dict[str, Any]) -> LabelledRow:
    text = str(row["text"]) if type(row.get("text")) in (int, float) else row.get("text")
    if not isinstance(text, str) or not text.strip():
        raise InvalidInputError(FieldError("text", "must be the message, as text"))
    if not is_storable(text):
        raise InvalidInputError(FieldError("text", "must not hold a NUL or a lone surrogate"))
    if "agent" not in row:  # probably misspelt, and not meant as "none of these"
        raise InvalidInputError(FieldError("agent", "is required; null means “none of these”"))
    return LabelledRow(text.strip(), resolve_label_destination(config, row["agent"]))


def resolve_label_destination(config: CrewConfig, value: object) -> str | None:
    """Return the id of the destination that `value` names, or None ("none of these") if `value` is empty."""
    if value is None or not (name := str(value).strip()):
        return None
    if destination := config.find_destination(name):
        return destination
    hint = config.format_destination_hint(name[:80])
    raise InvalidInputError(
        FieldError("agent", f"there is no agent “{name[:80].encode(errors='replace').decode()}”{hint}")
    )


def build_manual_examples(crew: Crew, actor: Actor, rows: Sequence[LabelledRow]) -> list[LabelledMessage]:
    """Return unsaved examples for `rows`. Of several rows with the same normalised text, the last is used."""
    actor.require_permission("operate", crew.slug)
    rows_by_key = {hash_text(normalize_case_and_spacing(row.text[:MAX_EXAMPLE_LENGTH])): row for row in rows}
    common_fields = {"crew_id": crew.pk, "version_id": crew.version_id, "source": Source.TAUGHT, "author": actor.name}
    return [
        LabelledMessage(key=key, text=row.text[:MAX_EXAMPLE_LENGTH], destination=row.destination, **common_fields)
        for key, row in rows_by_key.items()
    ]


@contextmanager
def lock_training_state(crew_id: int) -> Iterator[TrainingState]:
    """Yield the crew's TrainingState, created if missing and locked in a transaction, and save it on exit."""
    with transaction.atomic():
        state, _ = TrainingState.objects.select_for_update().get_or_create(crew_id=crew_id)
        yield state
        state.save()


def upsert_examples(state: TrainingState, examples: Sequence[LabelledMessage]) -> None:
    """Save `examples`, replacing any with the same key, and count the changes in the locked `state`."""
    LabelledMessage.objects.bulk_create(
        examples, update_conflicts=True, unique_fields=["crew", "key"], update_fields=_UPSERT_FIELDS
    )
    state.changes += len(examples)
    if any(example.leave_to_llm or example.source in (Source.TAUGHT, Source.CORRECTED) for example in examples):
        state.urgent_change_number = state.changes


def delete_matching_examples(state: TrainingState, condition: Q) -> int:
    """Delete the crew's examples that match `condition`, mark a refit as urgent in `state`, and return the count."""
    deleted_count, _ = LabelledMessage.objects.filter(condition, crew=state.crew_id).delete()
    if deleted_count:
        state.changes = state.urgent_change_number = state.last_removal = state.changes + deleted_count
    return deleted_count


def add_examples(crew: Crew, examples: Sequence[LabelledMessage]) -> None:
    with lock_training_state(crew.pk) as state:
        upsert_examples(state, examples)


def get_example(crew: Crew, example_id: int) -> LabelledMessage:
    if example := LabelledMessage.objects.filter(crew=crew, pk=example_id).first():
        return example
    raise NotFoundError("There is no such example.")


def relabel_example(crew: Crew, actor: Actor, example_id: int, agent: object) -> LabelledMessage:
    """Set an example's destination to `agent`, recording it as corrected or confirmed by `actor`."""
    actor.require_permission("operate", crew.slug)
    destination = resolve_label_destination(crew.config, agent)
    with lock_training_state(crew.pk) as state:
        example = get_example(crew, example_id)
        if example.destination != destination:
            example.source = Source.CORRECTED
        elif example.source == Source.LLM:
            example.source = Source.CONFIRMED
        example.destination = destination
        example.version_id = crew.config.version_id
        example.author = actor.name
        example.labelled_at = get_current_time()
        example.save()
        state.changes = state.urgent_change_number = state.changes + 1
    return example


def delete_example(crew: Crew, actor: Actor, example_id: int) -> None:
    actor.require_permission("operate", crew.slug)
    with lock_training_state(crew.pk) as state:
        delete_matching_examples(state, Q(pk=get_example(crew, example_id).pk))


def confirm_labels(crew: Crew, actor: Actor) -> None:
    """Mark every example of `crew` as valid for its current version, after its destinations have changed."""
    actor.require_permission("operate", crew.slug)
    with lock_training_state(crew.pk) as state:
        LabelledMessage.objects.filter(crew=crew).update(version=crew.version_id)
        state.changes = state.urgent_change_number = state.changes + 1


def erase_routing_data(crew_id: int, task_ids: Collection[UUID] = (), requester: str | None = None) -> int:
    """Delete the outcomes and examples of `task_ids`, and the examples of `requester`. Return the example count.

    The next refit removes them from the stored router too.
    """
    condition = Q(key__in=[task_id.hex for task_id in task_ids])
    with lock_training_state(crew_id) as state:
        Outcome.objects.filter(crew=crew_id, card__in=task_ids).delete()
        return delete_matching_examples(state, condition | Q(requester=requester) if requester else condition)


def search_examples(
    crew: Crew, actor: Actor, query: str = "", agent: str = "", source: str = ""
) -> QuerySet[LabelledMessage]:
    """Return the examples that contain every word of `query`, optionally only those of `agent` and `source`."""
    actor.require_permission("read", crew.slug)
    examples = LabelledMessage.objects.filter(crew=crew).defer("embedding")
    for word in query.split()[:10]:
        examples = examples.filter(text__icontains=word)
    if agent:
        examples = examples.filter(destination=agent)
    return examples.filter(source=source) if source else examples
