"""A periodic job that deletes attachments whose process stopped between storing them and committing their task."""

from datetime import timedelta
from uuid import UUID

from boards.cards.models.attachments import Attachment
from boards.cards.models.task import Task
from crews.common.clock import get_current_time
from crews.common.periodic_job import PeriodicJob

_ORPHAN_MIN_AGE = timedelta(hours=1)
_ORPHAN_MAX_AGE = timedelta(days=3)


def _find_orphaned_attachment_ids() -> list[UUID]:
    now = get_current_time()
    recent = Attachment.objects.filter(stored_at__range=(now - _ORPHAN_MAX_AGE, now - _ORPHAN_MIN_AGE))
    stored_ids = list(recent.values_list("pk", flat=True))
    runs = Task.objects.filter(pk__in=recent.values("task")).values_list("run", flat=True)
    referenced_ids = {file.id for run in runs.iterator() for file in run.all_attachments}
    return [pk for pk in stored_ids if pk not in referenced_ids]


def _delete_attachment(pk: UUID) -> None:
    Attachment.objects.filter(pk=pk).delete()


ORPHANED_ATTACHMENTS_JOB = PeriodicJob(
    "stray-attachments",
    _find_orphaned_attachment_ids,
    _delete_attachment,
    poll_interval_seconds=3600,
    kind="maintenance",
)
JOBS = [ORPHANED_ATTACHMENTS_JOB]
