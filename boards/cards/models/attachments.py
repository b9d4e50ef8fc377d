"""Files attached to a message or a note. Their content is never loaded with the task or during a commit."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import UUID

from django.db import models
from django.http import HttpResponse
from django.utils.http import content_disposition_header

from boards.cards.choices import EventKind
from boards.cards.models.task import Task
from boards.cards.values import AttachmentInfo
from crews.accounts.actor import Actor
from crews.common.exceptions import FieldError, InvalidInputError, NotFoundError

MAX_ATTACHMENTS_PER_TASK = 20
MAX_STAFF_ATTACHMENTS = 100  # in a task's messages to the requester, and again in its notes


class Attachment(models.Model):
    id = models.UUIDField(primary_key=True)
    # No constraint: the row is stored before the commit that creates its task.
    task = models.ForeignKey(Task, models.CASCADE, db_constraint=False, related_name="+")
    stored_at = models.DateTimeField(db_index=True)
    text = models.TextField()
    content = models.BinaryField()


def check_attachment_limit(task: Task | None, new_count: int) -> None:
    """Raise if `new_count` more attachments would exceed the limit of `task`, which is None for a new task."""
    if new_count + (len(task.run.attachments) if task else 0) > MAX_ATTACHMENTS_PER_TASK:
        raise InvalidInputError(FieldError("attachments", f"a card may have at most {MAX_ATTACHMENTS_PER_TASK}"))


def attach_files(task: Task, files: Sequence[AttachmentInfo], seq: int = 0) -> None:
    """List the stored `files` on `task`. `seq` identifies the reply that they came with, or is 0 for the request."""
    for file in files:
        task.run.attachments.append(replace(file, seq=seq))
        problem_note = f" No text was read from it: {file.problem}." if file.problem else ""
        message = f"The requester attached {file.name}.{problem_note}"
        task.add_event(EventKind.ATTACHED, message, attachment=str(file.id))


def attach_staff_files(task: Task, attachments: list[AttachmentInfo], files: Sequence[AttachmentInfo]) -> None:
    """Add the stored `files` to `attachments`, a list in the run state of `task`, as those of its latest event."""
    if len(attachments) + len(files) > MAX_STAFF_ATTACHMENTS:
        raise InvalidInputError(FieldError("attachments", f"a card may have at most {MAX_STAFF_ATTACHMENTS}"))
    attachments.extend(replace(file, seq=task.seq) for file in files)


def build_attachment_response(task: Task, actor: Actor, attachment_id: UUID) -> HttpResponse:
    """Return `attachment_id` of `task` as a download, so that no browser runs or renders it on this origin.

    A note's attachment is found only if `actor` is staff.
    """
    is_staff = actor.has_permission("read", task.crew.slug)
    files = task.run.all_attachments if is_staff else task.run.conversation_attachments
    for file in (file for file in files if file.id == attachment_id):
        for content in Attachment.objects.filter(pk=file.id).values_list("content", flat=True):
            headers = {
                "Content-Disposition": content_disposition_header(True, file.name),
                "Content-Security-Policy": "default-src 'none'; sandbox",
                "Cache-Control": "private, no-store",
            }
            return HttpResponse(content, "application/octet-stream", headers=headers)
    raise NotFoundError("This card has no such attachment.")
