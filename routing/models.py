"""A crew's routing examples, training state, fitted router and routing outcomes."""

from django.db import models
from django.db.models import Q

from crews.common.clock import get_current_time
from crews.config.models import Crew, CrewVersion
from crews.secrets.redaction import Redactor


class Source(models.TextChoices):
    TAUGHT = "taught", "Taught"
    CORRECTED = "corrected", "Corrected by a person"
    CONFIRMED = "confirmed", "Confirmed by a person"
    LLM = "llm", "From the LLM's card"


class LabelledMessage(models.Model):
    """A routing example. One derived from a task stores its id and requester, so that it is erased with them."""

    crew = models.ForeignKey(Crew, models.CASCADE, db_index=False, related_name="+")
    key = models.CharField(max_length=32)  # the task's id, or a hash of the text
    text = models.TextField()
    destination = models.CharField(max_length=64, null=True)
    source = models.CharField(max_length=12, choices=Source)
    leave_to_llm = models.BooleanField(default=False)
    sample_weight = models.FloatField(default=1)
    version = models.ForeignKey(CrewVersion, models.CASCADE, db_index=False, related_name="+")  # when it was labelled
    author = models.CharField(max_length=254, null=True)
    card = models.UUIDField(null=True)
    requester = models.CharField(max_length=255, null=True)
    embedder = models.TextField(null=True)
    embedding = models.BinaryField(null=True)  # kept so that a refit embeds only what is new
    labelled_at = models.DateTimeField(default=get_current_time)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["crew", "key"], name="one_example_per_key")]
        indexes = [
            models.Index(name="example_by_crew", fields=["crew", "id"]),
            models.Index(name="example_by_requester", fields=["requester"], condition=Q(requester__isnull=False)),
        ]

    @property
    def redacted_text(self) -> str:
        """Return `text`, without personal data if it came from a task. A taught example is left as it was written."""
        return Redactor(()).redact_text(self.text) if self.card else self.text


class TrainingState(models.Model):
    """A crew's training progress. Code that changes the crew's examples or outcomes locks this row first."""

    crew = models.OneToOneField(Crew, models.CASCADE, primary_key=True, related_name="+")
    last_revision = models.BigIntegerField(default=0)  # the board revision up to which tasks have been processed

    # Changes to the examples are numbered.
    changes = models.BigIntegerField(default=0)
    urgent_change_number = models.BigIntegerField(default=0)  # the last change that must not wait for a batch
    last_removal = models.BigIntegerField(default=0)
    last_fit_change_number = models.BigIntegerField(default=0)  # the last change that a refit included
    last_fit_config_hash = models.CharField(max_length=32, default="")  # see compute_config_hash
    last_fit_example_count = models.IntegerField(default=0)
    last_fit_at = models.DateTimeField(null=True)
    seconds = models.FloatField(default=0)  # the duration of the last refit
    note = models.TextField(default="")  # why the last refit's router is not in use

    suspended_reason = models.TextField(default="")  # set while drift has suspended the router
    judged_after = models.UUIDField(null=True)  # drift is measured on tasks with a greater id


class FittedRouter(models.Model):
    id = models.BigAutoField(primary_key=True)  # a new one for each fit
    crew = models.OneToOneField(Crew, models.CASCADE, related_name="+")
    data = models.BinaryField()
    config_hash = models.CharField(max_length=32)
    label_descriptions = models.JSONField()  # the descriptions that its examples were labelled under, by destination
    replaces_up_to = models.BigIntegerField()  # routers up to this id must not be used even while this one loads
    examples = models.IntegerField()
    embedder = models.TextField(null=True)
    threshold = models.FloatField(null=True)
    precision = models.FloatField(null=True)
    fitted_at = models.DateTimeField(default=get_current_time)


class Outcome(models.Model):
    """How one task was routed, and its correct destination. It holds none of the task's text."""

    card = models.UUIDField(primary_key=True)
    crew = models.ForeignKey(Crew, models.CASCADE, db_index=False, related_name="+")
    day = models.DateField()
    tier = models.CharField(max_length=12)
    to = models.CharField(max_length=64)
    certainty = models.FloatField()
    rules = models.JSONField(default=list)  # the keys of the matched rules; see compute_rule_key
    sure_of = models.CharField(max_length=64, null=True)  # the router's confident prediction, even if unused
    final_destination = models.CharField(max_length=64)
    overflowed = models.BooleanField(default=False)  # the fallback took the task because `to` was full
    checked = models.BooleanField(default=False)  # a user has labelled the task
    label = models.CharField(max_length=64, null=True)  # that user's label
    skipped = models.BooleanField(default=False)  # a user skipped it in the labelling queue
    derived_label = models.CharField(max_length=100, default="")  # the last applied DerivedLabel, as text

    class Meta:
        indexes = [
            models.Index(name="outcome_by_crew", fields=["crew", "card"]),
            models.Index(name="outcome_sure", fields=["crew", "tier", "card"], condition=Q(sure_of__isnull=False)),
        ]

    @property
    def correct_destination(self) -> str | None:
        return self.label if self.checked else self.final_destination


class DailyRoutingCounts(models.Model):
    crew = models.ForeignKey(Crew, models.CASCADE, db_index=False, related_name="+")
    day = models.DateField()
    counts = models.JSONField(default=list)  # objects with the keys `measure`, `subjects` and `count`

    class Meta:
        constraints = [models.UniqueConstraint(fields=["crew", "day"], name="one_tally_per_day")]
