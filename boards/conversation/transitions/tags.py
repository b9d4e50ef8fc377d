"""Adding and removing a task's tags."""

from collections.abc import Collection

from boards.cards.choices import EventKind
from boards.cards.models.task import Task
from boards.conversation.models import TaskTag
from crews.accounts.actor import Actor
from crews.common.exceptions import FieldError, InvalidInputError

MAX_TAGS_PER_TASK = 20


def change_task_tags(task: Task, actor: Actor, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
    """Give `task` the tags in `add`, and take those in `remove` from it."""
    tags = {*task.tags, *add} - set(remove)
    if len(tags) > MAX_TAGS_PER_TASK:
        raise InvalidInputError(FieldError("add", f"a card may have at most {MAX_TAGS_PER_TASK} tags"))
    added = sorted(tags - set(task.tags))
    removed = sorted(set(task.tags) - tags)
    if not (added or removed):
        return
    TaskTag.objects.filter(task=task.pk, name__in=removed).delete()
    TaskTag.objects.bulk_create(TaskTag(task_id=task.pk, crew_id=task.crew_id, name=name) for name in added)
    task.tags = sorted(tags)
    changes = [
        f"{verb} the {'tag' if len(names) == 1 else 'tags'} {', '.join(names)}"
        for verb, names in (("added", added), ("removed", removed))
        if names
    ]
    task.add_event(EventKind.TAGGED, f"{actor.name} {' and '.join(changes)}.", actor, added=added, removed=removed)
