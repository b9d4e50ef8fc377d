"""The rows behind the full-text search index."""

from django.db import models

from boards.cards.models.task import Task


class SearchDocument(models.Model):
    """The searchable words of a task. The database keeps its full-text index in sync with these rows."""

    id = models.BigAutoField(primary_key=True)  # FTS5 needs an integer key that survives VACUUM
    task = models.OneToOneField(Task, models.CASCADE, related_name="wording")
    words = models.TextField()  # each word has a space on both sides

    class Meta:
        db_table = "boards_wording"  # the full-text index and its triggers refer to this name
