"""Periodic jobs that send deliveries and raise alerts about deadlines."""

from boards.cards.models.task import Task
from boards.cards.transitions.deadlines import record_due_alerts
from boards.engine.commit.mutations import Mutation
from boards.engine.commit.writer import writer
from boards.notifications.services import get_due_recipients, send_due_deliveries
from crews.common.clock import get_current_time
from crews.common.periodic_job import PeriodicJob

ALERT_BATCH_SIZE = 200


def get_crew_ids_with_due_alerts() -> set[int]:
    return set(Task.objects.filter(alert_at__lte=get_current_time()).values_list("crew", flat=True)[:ALERT_BATCH_SIZE])


def record_deadline_alerts(crew_id: int) -> None:
    """Add an at-risk or missed event to each task of `crew_id` whose deadline alert is due."""
    while True:
        due_tasks = Task.objects.filter(alert_at__lte=get_current_time(), crew=crew_id)
        if not (task_ids := list(due_tasks.values_list("pk", flat=True)[:ALERT_BATCH_SIZE])):
            return
        futures = [writer.submit_mutation(Mutation(crew_id, pk, record_due_alerts)) for pk in task_ids]
        for future in futures:
            future.result()


# Each receiver has a thread to itself, so a slow one delays no other.
DELIVERY_JOB = PeriodicJob(
    "deliver",
    get_due_recipients,
    send_due_deliveries,
    poll_interval_seconds=1.5,
    concurrency=64,
    time_limit_seconds=1800,
    kind="deliveries",
)
DEADLINE_ALERT_JOB = PeriodicJob(
    "deadlines", get_crew_ids_with_due_alerts, record_deadline_alerts, poll_interval_seconds=5.0, kind="deliveries"
)
JOBS = [DELIVERY_JOB, DEADLINE_ALERT_JOB]
