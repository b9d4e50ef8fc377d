"""Workers' leases, and the locks on periodic jobs."""

from django.db import models

from crews.common.periodic_job import JOB_QUEUE_PREFIX
from crews.common.typed_field import build_typed_field
from crews.config.schema.agents import DEFAULT_WORKER_QUEUE


class Lease(models.Model):
    """A worker's proof of life, which covers every task that the worker runs."""

    worker = models.BigIntegerField(primary_key=True)
    name = models.CharField(max_length=300)
    expires_at = models.DateTimeField()
    is_accepting_tasks = models.BooleanField()  # from any crew; false for a command's worker and during shutdown
    queues: list[str] = build_typed_field(list[str], default_factory=list)  # the broker queues that it consumes
    is_full = models.BooleanField(default=False)  # it runs as many tasks as it may

    @property
    def selected_queues(self) -> list[str]:
        """The queues without those of jobs, if `default` implies them."""
        if DEFAULT_WORKER_QUEUE not in self.queues:
            return self.queues
        return [queue for queue in self.queues if not queue.startswith(JOB_QUEUE_PREFIX)]


class JobLock(models.Model):
    """A lease on one key of a periodic job."""

    job = models.CharField(max_length=300, primary_key=True)
    holder = models.BigIntegerField(null=True)  # null while a failed job is backing off
    until = models.DateTimeField()
    attempt_count = models.IntegerField()
