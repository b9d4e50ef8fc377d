"""Crews, their agents, their immutable versions and their rollouts."""

import hashlib
import json
from copy import copy
from functools import lru_cache
from typing import Self

from django.db import models, transaction
from django.dispatch import Signal

from crews.accounts.actor import ALL_CREWS, Actor
from crews.common import exact_json
from crews.common.clock import get_current_time
from crews.common.exceptions import NotFoundError
from crews.common.names import format_suggestion
from crews.common.text import is_storable
from crews.config.crew_config import CrewConfig
from crews.config.document.source_map import Comment, Comments
from crews.config.schema.crew import CrewSpec
from crews.providers.messages import Json

config_changed = Signal()  # sent once a change to any crew's `config_revision` has committed


def announce_config_change() -> None:
    transaction.on_commit(lambda: config_changed.send(Crew), robust=True)


class CrewQuerySet(models.QuerySet["Crew"]):
    def visible_to(self, actor: Actor) -> Self:
        return self if ALL_CREWS in actor.roles else self.filter(slug__in=list(actor.roles))

    def get_by_slug(self, slug: str) -> Crew:
        if is_storable(slug) and (crews := list(self.filter(slug=slug))):
            return crews[0]
        hint = format_suggestion(slug, self.values_list("slug", flat=True)) or "."
        raise NotFoundError(f"There is no crew “{slug}”{hint}")

    def increment_config_revision(self) -> None:
        """Mark the configuration of these crews and their evaluations as changed, so that every process reloads it."""
        crew_ids = self.values("pk")
        with_evaluations = Crew.with_evaluations.filter(models.Q(pk__in=crew_ids) | models.Q(source_crew__in=crew_ids))
        # Lock in id order, as the engine does, to avoid a deadlock.
        locked_ids = list(with_evaluations.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True))
        Crew.with_evaluations.filter(pk__in=locked_ids).update(config_revision=models.F("config_revision") + 1)
        announce_config_change()


class _LiveCrewManager(models.Manager["Crew"]):
    def get_queryset(self) -> models.QuerySet[Crew]:
        return super().get_queryset().filter(source_crew=None)


LiveCrewManager = _LiveCrewManager.from_queryset(CrewQuerySet)


class Crew(models.Model):
    slug = models.CharField(max_length=64, unique=True)
    name = models.CharField(max_length=100)
    version = models.ForeignKey("CrewVersion", models.PROTECT, null=True, related_name="+")
    paused = models.BooleanField(default=False)
    config_revision = models.BigIntegerField(default=0)  # incremented by each new version, pause, switch and secret
    rollout = models.ForeignKey("Rollout", models.SET_NULL, null=True, related_name="+")  # the active rollout
    # An evaluation's tasks have a crew of their own, so they share no slot, counter or budget with live tasks.
    source_crew = models.ForeignKey("self", models.CASCADE, null=True, related_name="+")
    evaluation_budget = models.FloatField(null=True)  # US dollars

    with_evaluations = models.Manager["Crew"]()
    objects = LiveCrewManager()

    _config_override: CrewConfig | None = None

    @property
    def config(self) -> CrewConfig:
        assert self.version_id, "a crew is committed together with its first version"
        return self._config_override or get_crew_config(self.version_id)

    @property
    def is_evaluation(self) -> bool:
        return self.source_crew_id is not None

    @property
    def baseline_config(self) -> CrewConfig | None:
        """The version that the active rollout uses for the tasks outside its percentage, if there is one."""
        return get_crew_config(self.rollout.baseline_id) if self.rollout and self.rollout.baseline_id else None

    def copy_with_config(self, config: CrewConfig) -> Crew:
        """Return an in-memory copy that uses `config`, to read this crew's learned state as another version would."""
        crew = copy(self)
        crew._config_override = config
        return crew


class Agent(models.Model):
    """The state of an agent that persists across versions. Its settings are in each version's definition."""

    crew = models.ForeignKey(Crew, models.CASCADE, related_name="agents")
    slug = models.CharField(max_length=64)
    name = models.CharField(max_length=100)
    paused = models.BooleanField(default=False)
    removed = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["crew", "slug"], name="one_agent_per_id")]


class CrewVersion(models.Model):
    crew = models.ForeignKey(Crew, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    # JSON as text, because PostgreSQL's jsonb would reorder the agents.
    definition = models.TextField()
    comments = models.JSONField(default=list)  # the file's comments, each as [path, above, inline]
    discovered = models.TextField()
    directory = models.TextField(blank=True)
    public_only_tools = models.JSONField(default=list)  # see CrewConfig.public_only_tools
    author = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=get_current_time)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["crew", "number"], name="one_version_per_number")]

    @property
    def document(self) -> Json:
        """The crew file, as its author wrote it."""
        document: Json = exact_json.loads(self.definition)
        return document

    @property
    def comments_by_path(self) -> Comments:
        return {tuple(path): Comment(*texts) for path, *texts in self.comments}


class Rollout(models.Model):
    """Sends `percent` of new tasks to the newest version, and the rest to `baseline` or, if that is null, to people."""

    crew = models.ForeignKey(Crew, models.CASCADE, related_name="rollouts")
    baseline = models.ForeignKey(CrewVersion, models.CASCADE, null=True, related_name="+")
    percent = models.PositiveSmallIntegerField()
    author = models.CharField(max_length=254)
    started_at = models.DateTimeField(default=get_current_time)
    ended_at = models.DateTimeField(null=True)
    ending = models.CharField(max_length=12, blank=True)  # `promoted` or `rolled_back`
    candidate = models.ForeignKey(CrewVersion, models.CASCADE, null=True, related_name="+")  # set when it ends

    def includes_requester(self, requester: str) -> bool:
        """Return whether `requester` gets the newest version.

        The result is stable, and raising `percent` removes nobody.
        """
        requester_hash = int.from_bytes(hashlib.sha256(f"{self.pk}:{requester}".encode()).digest()[:8])
        return requester_hash % 100 < self.percent

    def format_arm_key(self, candidate_id: int, is_included: bool) -> str:
        """Return the key that marks a task's arm.

        It includes `candidate_id`, so a new version restarts the comparison.
        """
        return f"{self.pk}:{candidate_id}:{'candidate' if is_included else 'baseline'}"


@lru_cache(maxsize=512)
def get_crew_config(version_id: int) -> CrewConfig:
    version = CrewVersion.objects.get(pk=version_id)
    spec = CrewSpec.model_validate(version.document)
    return CrewConfig(
        spec, json.loads(version.discovered), version.directory, version_id, frozenset(version.public_only_tools)
    )
