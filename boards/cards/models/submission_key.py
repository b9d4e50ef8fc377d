"""The stored idempotency key of a submission."""

from uuid import UUID

from django.db import models

from crews.common.typed_field import build_typed_field
from crews.config.models import Crew


class TaskIdempotencyRecord(models.Model):
    """An `Idempotency-Key`, saved in the commit that creates tasks or applies a command, so a repeat is skipped."""

    id = models.CharField(max_length=64, primary_key=True)  # a digest of the submitter, the crew and the key
    fingerprint = models.CharField(max_length=64)  # a digest of what was submitted
    crew = models.ForeignKey(Crew, models.CASCADE, db_index=False, related_name="+")
    task_ids: list[UUID] = build_typed_field(list[UUID], default_factory=list)
    created_at = models.DateTimeField(db_index=True)
