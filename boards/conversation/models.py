"""The tags and mentions by which tasks are listed, and a crew's saved replies."""

from django.db import models

from boards.cards.models.task import Task
from crews.config.models import Crew

MAX_TAG_LENGTH = 50


class TaskTag(models.Model):
    """An entry of `Task.tags`, as a row that an index can find."""

    task = models.ForeignKey(Task, models.CASCADE, db_index=False, related_name="tag_rows")
    crew = models.ForeignKey(Crew, models.CASCADE, db_index=False, related_name="+")
    name = models.CharField(max_length=MAX_TAG_LENGTH)

    class Meta:
        indexes = [models.Index(name="tag_by_name", fields=["crew", "name", "task"])]
        constraints = [models.UniqueConstraint(name="tag_once_per_task", fields=["task", "name"])]


class Mention(models.Model):
    """The latest note on `task` that mentions `recipient`."""

    task = models.ForeignKey(Task, models.CASCADE, db_index=False, related_name="mentions")
    crew = models.ForeignKey(Crew, models.CASCADE, db_index=False, related_name="+")
    recipient = models.CharField(max_length=254)  # a user's address, as in `Task.holder`
    seq = models.IntegerField()  # of the note's event
    mentioned_at = models.DateTimeField()
    is_unread = models.BooleanField(default=True)  # until the recipient opens the task

    class Meta:
        indexes = [
            models.Index(name="mention_by_recipient", fields=["crew", "recipient", "mentioned_at"]),
            models.Index(
                name="mention_unread", fields=["recipient", "crew", "mentioned_at"], condition=models.Q(is_unread=True)
            ),
        ]
        constraints = [models.UniqueConstraint(name="mention_once_per_task", fields=["task", "recipient"])]


class SavedReply(models.Model):
    crew = models.ForeignKey(Crew, models.CASCADE, db_index=False, related_name="+")
    name = models.CharField(max_length=100)
    text = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(name="saved_reply_name", fields=["crew", "name"])]
