"""Measures how much of a worker's CPU time is spent under its crew's lock, which bounds one crew's throughput."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.engine import lock_timer
from benchmarks.engine.deployment import start_deployment
from benchmarks.engine.harness import Harness, get_cpu_seconds
from benchmarks.engine.table import Row, format_spread
from benchmarks.engine.workloads import TRIAGE

TASK_COUNT = 500
WORKER_COUNTS = (1, 3)


def measure_lock_share(harness: Harness) -> Iterator[Row]:
    """Where the CPU time of 500 cards goes, on servers"""
    yield (
        "Workers",
        "% of their CPU under the lock (target: 10 or less)",
        "Workers: ms a card",
        "Web: ms a card",
        "PostgreSQL: ms a card",
        "Redis: ms a card",
    )
    with (
        tempfile.TemporaryDirectory(prefix="crewboard-") as directory,
        start_deployment(harness, "servers", worker_count=0) as deployment,
    ):
        installation = deployment.installation
        worker_pids: list[int] = []

        def read_seconds() -> list[float]:
            locked_seconds = sum(float(path.read_text() or 0) for path in Path(directory).iterdir())
            return [locked_seconds, get_cpu_seconds(worker_pids), *(get_cpu_seconds([pid]) for pid in deployment.pids)]

        for worker_count in WORKER_COUNTS:
            while len(worker_pids) < worker_count:
                environment = {lock_timer.DIRECTORY_VARIABLE: directory}
                worker = installation.start_process("worker", launcher=lock_timer.__file__, **environment)
                installation.wait_for_output(worker, "The worker is ready")
                worker_pids.append(worker.pid)
            deployment.run_tasks(32 * worker_count)
            samples = []
            for _ in range(harness.repeats):
                start_seconds = read_seconds()
                with harness.mock.expect_calls(TASK_COUNT * TRIAGE.calls, TASK_COUNT * TRIAGE.lookups):
                    deployment.submit_tasks(TASK_COUNT)
                    deployment.wait_for_tasks(TASK_COUNT)
                locked, *totals = (end - start for start, end in zip(start_seconds, read_seconds(), strict=True))
                deployment.check_newest_tasks(TASK_COUNT)
                samples.append([100 * locked / totals[0], *(1000 * seconds / TASK_COUNT for seconds in totals)])
            yield str(worker_count), *(format_spread(list(column)) for column in zip(*samples, strict=True))
