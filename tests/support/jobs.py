"""Periodic jobs in the test's process, as a worker runs them while its broker is down."""

import threading
from contextlib import contextmanager

from boards.engine.worker.job_beat import JobBeat
from boards.engine.worker.job_runner import JobRunner


@contextmanager
def run_periodic_jobs(jobs):
    runner = JobRunner()

    def dispatch_job(job):
        threading.Thread(target=runner.execute_job, args=(job,), daemon=True).start()

    beat = JobBeat(jobs, dispatch_job, is_leader=lambda _: True)
    beat.start()
    try:
        yield beat
    finally:
        beat.stop()
        runner.stop(timeout_seconds=30)
