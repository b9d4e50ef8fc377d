"""Removes an entry from a crew, and transfers the open tasks of a removed destination to its replacement."""

from functools import partial
from itertools import batched

from django.db.models import QuerySet, Value
from django.db.models.functions import Coalesce
from django.db.models.lookups import Exact

from boards.cards.choices import COLUMNS
from boards.cards.models.task import WAITS_FOR_PERSON, Task
from boards.cards.transitions.removal import transfer_to_replacement
from boards.engine.commit.mutations import Mutation
from boards.engine.commit.writer import writer
from crews.accounts.actor import Actor
from crews.common.exceptions import ApplicationError, FieldError, InvalidInputError
from crews.common.names import PERSON
from crews.config.document import build_json_document
from crews.config.models import Crew
from crews.config.selectors import get_crew_version
from crews.config.services.apply import Applied, apply_crew
from crews.config.services.entries import DESTINATION_SECTIONS, copy_without_entry

_TRANSFER_BATCH_SIZE = 500


def get_transferable_tasks(crew: Crew, destination: str) -> QuerySet[Task]:
    """Return the open tasks of `destination`, except those that wait for a person, directly or through a subtask."""
    # `Coalesce` keeps the planner off the index on `agent`, which covers every finished task too.
    has_destination = Exact(Coalesce("agent", Value("")), destination)
    unfinished = Task.objects.filter(crew=crew, finished_at=None, status__in=COLUMNS["todo"] + COLUMNS["in_progress"])
    return unfinished.filter(has_destination).exclude(WAITS_FOR_PERSON)


def remove_crew_entry(crew: Crew, section: str, key: str, replacement: str, actor: Actor, based_on: int) -> Applied:
    """Save version `based_on` of `crew` without the entry `key` of `section`, and give its tasks to `replacement`.

    The tasks are transferred first, because after the save the engine would route them to the fallback.
    """
    if replacement == key or replacement not in (*crew.config.handles, PERSON):
        raise InvalidInputError(FieldError("heir", "must be another of the crew's destinations, or a person"))
    base = get_crew_version(crew, based_on)
    document = build_json_document(copy_without_entry(base.document, section, key, replacement))
    apply_crew(document, actor, dry_run=True, based_on=based_on)
    if section in DESTINATION_SECTIONS:
        transfer_open_tasks(crew, key, replacement, actor)
    return apply_crew(document, actor, based_on=based_on)


def transfer_open_tasks(crew: Crew, removed_destination: str, replacement: str, actor: Actor) -> None:
    """Reassign the transferable tasks of `removed_destination` to `replacement`, and wait for the commits."""
    transfer = partial(
        transfer_to_replacement, actor=actor, removed_destination=removed_destination, replacement=replacement
    )
    task_ids = list(get_transferable_tasks(crew, removed_destination).values_list("pk", flat=True))
    for batch in batched(task_ids, _TRANSFER_BATCH_SIZE, strict=False):
        futures = [writer.submit_mutation(Mutation(crew.pk, pk, transfer)) for pk in batch]
        for future in futures:
            # A task that can't be transferred now is routed to the fallback when it next runs.
            if (error := future.exception()) and not isinstance(error, ApplicationError):
                raise error
