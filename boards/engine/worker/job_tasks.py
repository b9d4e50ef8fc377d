"""Periodic jobs as Celery tasks: their queues, their messages, and the choice of the worker that polls for each."""

import logging
import threading
from collections.abc import Collection, Sequence
from typing import Any

from django.conf import settings

from boards.engine.broker import broker
from boards.engine.worker.job_runner import JobRunner
from boards.engine.worker_registry import worker_registry
from boards.project.celery import celery_app
from crews.common.exceptions import ApplicationError
from crews.common.periodic_job import JOB_QUEUE_PREFIX, PeriodicJob
from crews.config.schema.agents import DEFAULT_WORKER_QUEUE

log = logging.getLogger(__name__)


def add_job_queues(queues: Collection[str], jobs: Sequence[PeriodicJob[Any]]) -> list[str]:
    """Return `queues`, with the queues of `jobs` if it has `default`. Raise `ApplicationError` for an unknown one."""
    job_queues = sorted({job.queue for job in jobs})
    for queue in queues:
        if queue.startswith(JOB_QUEUE_PREFIX) and queue not in job_queues:
            raise ApplicationError(f"There is no job queue “{queue}”. The job queues are {', '.join(job_queues)}.")
    return list(dict.fromkeys([*queues, *job_queues] if DEFAULT_WORKER_QUEUE in queues else queues))


def register_job_task(runner: JobRunner, job: PeriodicJob[Any]) -> None:
    """Register the Celery task of `job`. It has no arguments, result or exception, so Celery sees no user's data."""

    @celery_app.task(name=job.task_name, shared=False, lazy=False)
    def execute_job() -> None:
        runner.execute_job(job)


def dispatch_job(runner: JobRunner, job: PeriodicJob[Any]) -> None:
    """Publish the task of `job`, or execute it on `runner` if the broker is down. The next poll repeats a lost one."""
    if broker.is_working:
        try:
            celery_app.send_task(job.task_name, queue=job.queue, declare=[], retry=False, ignore_result=True)
        except Exception as error:
            log.info("Publishing the job %s failed: %s", job.name, error)
        else:
            return
    threading.Thread(target=runner.execute_job, args=(job,), name=job.name, daemon=True).start()


def is_job_leader(worker_id: int, job: PeriodicJob[Any]) -> bool:
    """Return whether `worker_id` is the lowest among the live workers that take the queue of `job`.

    Two workers may briefly both lead, which the locks on the job's keys make harmless.
    """
    return settings.EMBEDDED or not any(
        worker.worker_id < worker_id and worker.is_accepting_tasks and job.queue in worker.queues
        for worker in worker_registry.get_workers()
    )
