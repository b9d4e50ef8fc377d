"""What a crew remembers about its requesters."""

import json
from typing import Any, Self

from django.db import models

from crews.accounts.actor import Actor
from crews.common.choices import Choices
from crews.config.models import Crew


class MemoryKind(Choices):
    FACT = "fact"
    TASK = "card"


class MemoryQuerySet(models.QuerySet["Memory"]):
    def visible_to(self, actor: Actor) -> Self:
        return self.filter(crew__in=Crew.objects.visible_to(actor))

    def filter_by_requester(self, crew: Crew, requester: str | None) -> Self:
        """Return the memories of `crew` about `requester`, or about every requester if it is None."""
        return self.filter(crew=crew, requester=requester) if requester else self.filter(crew=crew)


class Memory(models.Model):
    """A fact that an agent saved, or an excerpt of a resolved task, which has the same id as that task."""

    id = models.UUIDField(primary_key=True)  # UUIDv7, so ids sort by age
    crew = models.ForeignKey(Crew, models.CASCADE, db_index=False, related_name="+")
    requester = models.CharField(max_length=255)
    bound = models.TextField()  # the values of the bound attributes, as canonical JSON
    source = models.CharField(max_length=64, default="")  # the id of the actor that submitted its task
    kind = models.CharField(max_length=4)
    text = models.TextField()
    card_id = models.UUIDField(db_index=True)  # the task that produced it
    saved_at = models.DateTimeField()
    corrected_by = models.CharField(max_length=254, null=True)

    objects = MemoryQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(name="memory_by_requester", fields=["crew", "requester", "kind", "id"]),
            models.Index(name="memory_by_crew", fields=["crew", "id"]),
        ]

    @property
    def bound_values(self) -> dict[str, Any]:
        return dict(json.loads(self.bound))
