"""Locks that limit each periodic job's key to one process at a time. A lock expires if its process dies."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection, models
from django.db.models.functions import Now

from boards.engine.models import JobLock
from boards.engine.worker.leases import build_lease_expiry
from boards.engine.worker_registry import get_renewal_interval
from crews.common.job_interruption import JobCancelled, JobInterrupter, JobLockLost, JobTimedOut

_MAX_RETRY_BACKOFF_SECONDS = 3600
log = logging.getLogger(__name__)


def acquire_job_lock(name: str, ignore_backoff: bool = False) -> JobLock | None:
    """Return the lock `name`, or None if it is held, or is backing off and `ignore_backoff` is false."""
    holder = secrets.randbits(62)
    JobLock.objects.bulk_create([JobLock(name, holder, build_lease_expiry(), 1)], ignore_conflicts=True)
    is_free = models.Q(until__lt=Now()) | (models.Q(holder=None) if ignore_backoff else models.Q())
    JobLock.objects.filter(is_free, job=name).update(
        holder=holder, until=build_lease_expiry(), attempt_count=models.F("attempt_count") + 1
    )
    return JobLock.objects.filter(job=name, holder=holder).first()


def get_locked_jobs(names: list[str]) -> set[str]:
    """Return those of `names` that are held or backing off."""
    return set(JobLock.objects.filter(job__in=names, until__gte=Now()).values_list("job", flat=True))


@contextmanager
def hold_job_lock(lock: JobLock, interrupter: JobInterrupter) -> Iterator[None]:
    """Run the block under `interrupter` while renewing `lock`, and then delete the lock.

    If the block fails or times out, back off exponentially instead. If the lock is lost, interrupt the block.
    """
    row = JobLock.objects.filter(job=lock.job, holder=lock.holder)
    try:
        with _LockRenewer(lock, interrupter), interrupter.activate():
            yield
    except JobCancelled, JobLockLost:
        row.delete()  # another worker can continue at once
        raise
    except Exception, JobTimedOut:
        backoff_seconds = min(
            settings.CREWBOARD_LEASE_SECONDS * 2 ** min(lock.attempt_count - 3, 12), _MAX_RETRY_BACKOFF_SECONDS
        )
        row.update(holder=None, until=Now() + timedelta(seconds=backoff_seconds))
        raise
    else:
        row.delete()


class _LockRenewer:
    """Renews `lock` within a `with` block, and interrupts the job if the lock is taken or expires.

    Expiry has its own thread, since a renewal may block for as long as the database is unreachable.
    """

    def __init__(self, lock: JobLock, interrupter: JobInterrupter) -> None:
        self._lock = lock
        self._interrupter = interrupter
        self._stop_event = threading.Event()
        self._renewal_time = time.monotonic()

    def __enter__(self) -> None:
        threading.Thread(target=self._renew_periodically, name="job-lock-renewal", daemon=True).start()
        threading.Thread(target=self._wait_for_expiry, name="job-lock-expiry", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()

    def _renew_periodically(self) -> None:
        row = JobLock.objects.filter(job=self._lock.job, holder=self._lock.holder)
        while not self._stop_event.wait(get_renewal_interval()):
            start_time = time.monotonic()
            with suppress(DatabaseError):
                if row.update(until=build_lease_expiry()):
                    self._renewal_time = start_time
                else:
                    self._interrupt_job()
            connection.close()

    def _wait_for_expiry(self) -> None:
        while (remaining_seconds := self._renewal_time + settings.CREWBOARD_LEASE_SECONDS - time.monotonic()) > 0:
            if self._stop_event.wait(remaining_seconds):
                return
        self._interrupt_job()

    def _interrupt_job(self) -> None:
        if not self._stop_event.is_set():  # otherwise the job has ended, and released the lock itself
            self._stop_event.set()
            self._interrupter.interrupt_job(JobLockLost())
            log.warning("The background job %s has lost its lock, and will be stopped.", self._lock.job)
