"""The forms behind a task's buttons. The services validate each payload, once they have authorized the actor."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.forms import NullBooleanField

from crews.common.forms import InputForm, ListField, NumberField, TextField

MAX_TASKS_PER_COMMAND = 100


class NoteForm(InputForm):
    note = TextField()


class ApprovalForm(NoteForm):
    answer = TextField()


class TaskCommandForm(InputForm):
    """The task ids in `card`, and the fields of every command. A command's schema rejects those of the others."""

    card = ListField()
    add = TextField()
    answer = TextField()
    comment = TextField()
    force = NullBooleanField()
    holder = TextField()
    message = TextField()
    note = TextField()
    priority = TextField()
    raise_to = NumberField()
    rating = NumberField()
    remove = TextField()
    to = TextField()
    until = TextField()

    def build_payload(self) -> dict[str, Any]:
        """Split the comma-separated tags in `add` and `remove`, and pass an empty `until` as null."""
        payload = super().build_payload()
        for name in payload.keys() & {"add", "remove"}:
            payload[name] = [tag for tag in payload[name].split(",") if tag.strip()]
        if payload.get("until") == "":
            payload["until"] = None
        return payload

    def clean_card(self) -> list[UUID]:
        with suppress(ValueError):
            task_ids = list(dict.fromkeys(map(UUID, self.cleaned_data["card"])))
            if 0 < len(task_ids) <= MAX_TASKS_PER_COMMAND:
                return task_ids
        raise ValidationError(f"choose 1 to {MAX_TASKS_PER_COMMAND} cards")
