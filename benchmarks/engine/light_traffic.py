"""Measures a lightly loaded system: idle, with one task at a time, and with one batch."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.engine.deployment import BATCH_SIZE, DEPLOYMENT_MODES, start_deployment
from benchmarks.engine.harness import Harness, measure_call
from benchmarks.engine.table import Row, format_spread
from benchmarks.engine.workloads import TRIAGE

IDLE_SECONDS = 10  # each periodic job polls once in this time


def measure_idle_cpu(harness: Harness) -> Iterator[Row]:
    """An idle server"""
    yield "Deployment", "% of a core, all processes (target: under 1)"
    for mode in DEPLOYMENT_MODES:
        with start_deployment(harness, mode) as deployment:
            time.sleep(IDLE_SECONDS)  # the periodic jobs process the warm-up's tasks
            timings = [
                measure_call(deployment.pids, 1, lambda: time.sleep(IDLE_SECONDS)) for _ in range(harness.repeats)
            ]
        yield mode, format_spread([timing.cpu_ms / timing.seconds / 10 for timing in timings])


def measure_latency(harness: Harness) -> Iterator[Row]:
    """Cards that come one by one, with an instant model"""
    yield "Deployment", "Median ms from POST to answer (target: under 60)", "CPU ms a card"
    for mode in DEPLOYMENT_MODES:
        with start_deployment(harness, mode) as deployment:
            runs = [deployment.run_tasks_serially(30) for _ in range(harness.repeats)]
        yield (
            mode,
            format_spread([median(latencies) for _, latencies in runs]),
            format_spread([run.cpu_ms for run, _ in runs]),
        )


def measure_intake(harness: Harness) -> Iterator[Row]:
    """A batch of 1,000, with the worker starting on it meanwhile"""
    yield "Deployment", "Seconds until accepted (target: under 1)"
    for mode in DEPLOYMENT_MODES:
        seconds = []
        with start_deployment(harness, mode) as deployment:
            for _ in range(harness.repeats):
                with harness.mock.expect_calls(BATCH_SIZE * TRIAGE.calls, BATCH_SIZE):
                    seconds.append(measure_call([], BATCH_SIZE, lambda: deployment.submit_tasks(BATCH_SIZE)).seconds)
                    deployment.wait_for_tasks(BATCH_SIZE)
        yield mode, format_spread(seconds)
