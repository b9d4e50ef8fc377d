"""Starts Crewboard as real processes with default settings, and drives it through REST."""

import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engine.harness import Harness, MockModel, Timing, WrongResultError, measure_call
from benchmarks.engine.workloads import TRIAGE, Json, Workload, build_answer
from tests.support.api import ApiClient
from tests.support.installation import Installation
from tests.support.loopback import wait_until
from tests.support.migrated_databases import create_migrated_database, get_migrated_sqlite_path
from tests.support.servers import Redis

DEPLOYMENT_MODES = ("embedded", "servers")
BATCH_SIZE = 1000


@dataclass
class Deployment:
    name: str
    mock: MockModel
    installation: Installation
    api: ApiClient
    pids: list[int]  # the web server's comes first

    @property
    def database_url(self) -> str | None:
        url: str | None = self.installation.environment.get("DATABASE_URL")
        return url

    def prepare_workload(self, workload: Workload, warm_up_count: int = 32) -> None:
        self.api.put(f"crews/{workload.name}/", workload.build_crew(self.mock.url))
        self.run_tasks(warm_up_count, workload=workload)

    def submit_tasks(self, task_count: int, workload: Workload = TRIAGE) -> None:
        for first in range(0, task_count, BATCH_SIZE):
            self.api.submit_tasks(
                map(workload.build_submission, range(first, min(first + BATCH_SIZE, task_count))), workload.name
            )

    def has_running_tasks(self, workload: Workload) -> bool:
        return bool(self.api.get(f"tasks/?crew={workload.name}&status=running&limit=1")["results"])

    def wait_for_tasks(self, task_count: int, workload: Workload = TRIAGE) -> None:
        self.mock.get_counts(min_call_count=task_count * workload.calls)
        wait_until(lambda: not self.has_running_tasks(workload), 120)

    def run_tasks(
        self, task_count: int, seconds: float = 0, barrier_size: int = 1, workload: Workload = TRIAGE
    ) -> Timing:
        """Time `task_count` tasks from the first POST until the last one finishes, then check their answers.

        `seconds` and `barrier_size` are as in `MockModel.expect_calls`.
        """

        def submit_and_wait() -> None:
            self.submit_tasks(task_count, workload)
            self.wait_for_tasks(task_count, workload)

        with self.mock.expect_calls(task_count * workload.calls, task_count * workload.lookups, seconds, barrier_size):
            timing = measure_call(self.pids, task_count, submit_and_wait)
        time.sleep(0.3)  # reading so many tasks would delay the last frames of any open board
        self.check_newest_tasks(task_count, workload)
        return timing

    def check_newest_tasks(self, task_count: int, workload: Workload = TRIAGE) -> None:
        for ticket, task in enumerate(self.list_newest_tasks(task_count, workload)):
            _check_task(task, ticket, workload)

    def list_newest_tasks(self, task_count: int, workload: Workload = TRIAGE) -> list[Json]:
        """Return the `task_count` newest top-level tasks, in submission order."""
        path = f"tasks/?crew={workload.name}&limit={min(task_count * workload.calls, BATCH_SIZE)}"
        tasks: list[Json] = []
        while len(tasks) < task_count:
            page = self.api.get(path)
            path = page["next"]
            tasks += [task for task in page["results"] if not task["parent"]]
        return tasks[:task_count][::-1]

    def run_tasks_serially(
        self, task_count: int, pause: float = 0.03, workload: Workload = TRIAGE
    ) -> tuple[Timing, list[float]]:
        """Run tasks one at a time, and return the timing and each task's milliseconds from POST to answer."""
        latencies = []

        def submit_serially() -> None:
            for ticket in range(task_count):
                path = f"crews/{workload.name}/tasks/"
                start_time = time.perf_counter()
                task = self.api.post(path, workload.build_submission(ticket), headers={"Prefer": "wait=25"})
                latencies.append(1000 * (time.perf_counter() - start_time))
                _check_task(task, ticket, workload)
                time.sleep(pause)  # so that each task finds the system idle

        with self.mock.expect_calls(task_count * workload.calls, task_count * workload.lookups):
            return measure_call(self.pids, task_count, submit_serially), latencies


def _check_task(task: Json, ticket: int, workload: Workload) -> None:
    has_expected_calls = (
        task["subtasks"] or task["usage"]["model_calls"] == workload.calls
    )  # for subtasks, the mock checks
    if task["answer"] != build_answer(ticket) or not has_expected_calls:
        outcome = {key: task[key] for key in ("status", "reason", "answer", "usage")}
        raise WrongResultError(f"Ticket {ticket} ended as {outcome}.")


@contextmanager
def start_deployment(
    harness: Harness, mode: str, home: Path | None = None, one_process: bool = False, worker_count: int = 1
) -> Iterator[Deployment]:
    """Start and warm up a deployment with the triage crew.

    In `mode` "servers", the web server and `worker_count` workers are separate processes unless `one_process` is set.
    """
    pids = []
    environment = harness.mock.environment | ({"CREWBOARD_HOME": str(home)} if home else {})
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="crewboard-"))
        if mode == "servers":
            redis = stack.enter_context(closing(Redis()))
            environment |= {"DATABASE_URL": create_migrated_database(harness.postgres), "REDIS_URL": redis.url}
            pids = [harness.postgres.process.pid, redis.process.pid]
        elif home is None:
            Path(directory, "home").mkdir(mode=0o700)
            shutil.copy(get_migrated_sqlite_path(), Path(directory, "home/crewboard.sqlite3"))
        installation = stack.enter_context(closing(Installation(directory, **environment)))
        key = installation.run_command("key", "create", f"key-{secrets.token_hex(4)}", "--role", "admin").stdout.strip()
        has_separate_worker = mode == "servers" and not one_process
        installation.apply_crew(TRIAGE.build_crew(harness.mock.url))
        server = installation.start_server("--no-worker") if has_separate_worker else installation.start_server()
        workers = [installation.start_worker() for _ in range(worker_count if has_separate_worker else 0)]
        pids = [server.pid, *(worker.pid for worker in workers), *pids]
        deployment = Deployment(f"Crewboard, {mode}", harness.mock, installation, ApiClient(server.url, key), pids)
        if worker_count:
            deployment.run_tasks(32)
        yield deployment
