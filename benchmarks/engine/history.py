"""Measures starting tasks in large embedded databases, which are cached until the migrations change."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.engine.deployment import Deployment, start_deployment
from benchmarks.engine.harness import CACHE, ROOT, Harness, measure_call
from benchmarks.engine.table import Row, format_ratio, format_spread
from benchmarks.engine.workloads import Workload
from benchmarks.pages.sample_tasks import add_finished_tasks
from tests.support.loopback import wait_until

QUEUED_COUNT, DONE_COUNT, DRAIN_COUNT = 100_000, 1_000_000, 200
BACKLOG = Workload("triage", calls=1, lookups=0, to="general")  # this agent has five slots
GENERAL_AGENT_PATH = "crews/triage/agents/general"


def measure_full_database(harness: Harness) -> Iterator[Row]:
    """Starting a card in a full database, embedded (target: at most 1.5 times an empty one)"""
    homes = {"Empty": None, **build_full_homes(harness)}
    latencies: dict[str, list[float]] = {name: [] for name in homes}
    drains: dict[str, list[float]] = {name: [] for name in homes}
    with ExitStack() as stack:
        systems = {
            name: stack.enter_context(start_deployment(harness, "embedded", home)) for name, home in homes.items()
        }
        for name, deployment in [*systems.items()] * harness.repeats:
            latencies[name].append(median(deployment.run_tasks_serially(20)[1]))
            drains[name].append(_measure_drain_cpu(deployment))
    yield (
        "Database",
        "Median ms from POST to answer",
        "Against empty",
        "CPU ms a card taken from the queue",
        "Against empty",
    )
    for name, latency, drain in zip(homes, latencies.values(), drains.values(), strict=True):
        yield (
            name,
            format_spread(latency),
            format_ratio(latency, latencies["Empty"]),
            format_spread(drain),
            format_ratio(drain, drains["Empty"]),
        )


def _measure_drain_cpu(deployment: Deployment) -> float:
    """Append tasks to the agent's queue, and return the CPU ms per task to run as many from its front."""
    _queue_tasks(deployment, DRAIN_COUNT)
    deployment.mock.reset()
    deployment.api.post(f"{GENERAL_AGENT_PATH}/resume/")
    timing = measure_call(deployment.pids, DRAIN_COUNT, lambda: deployment.mock.get_counts(min_call_count=DRAIN_COUNT))
    deployment.api.post(f"{GENERAL_AGENT_PATH}/pause/")
    wait_until(lambda: not deployment.has_running_tasks(BACKLOG))
    return timing.cpu_ms


def _queue_tasks(deployment: Deployment, task_count: int) -> None:
    deployment.api.post(f"{GENERAL_AGENT_PATH}/pause/")
    deployment.submit_tasks(task_count, BACKLOG)


def build_full_homes(harness: Harness) -> dict[str, Path]:
    def build_queued_home(home: Path) -> None:
        with start_deployment(harness, "embedded", home) as deployment:
            _queue_tasks(deployment, QUEUED_COUNT)

    def build_done_home(home: Path) -> None:
        with start_deployment(harness, "embedded", home) as deployment:
            environment = deployment.installation.environment
        add_finished_tasks(environment, BACKLOG.name, DONE_COUNT)

    return {
        f"{QUEUED_COUNT:,} queued": _get_cached_home("queued", build_queued_home),
        f"{DONE_COUNT:,} done": _get_cached_home("done", build_done_home),
    }


def _get_cached_home(name: str, build: Callable[[Path], None]) -> Path:
    schema = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(ROOT.glob("*/migrations/0*.py"))))
    home = CACHE / name
    if not (marker_path := home / f"built-{schema.hexdigest()[:16]}").exists():
        shutil.rmtree(home, ignore_errors=True)
        build(home)
        marker_path.touch()
    return home
