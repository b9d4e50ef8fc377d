"""Keep both deployments at steady, mixed work, and fail unless memory, connections and latency stay flat."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from statistics import median
from threading import Event

import httpx2
import psutil
from websockets.sync.client import connect
from websockets.typing import Origin

from benchmarks.engine.deployment import DEPLOYMENT_MODES, Deployment, start_deployment
from benchmarks.engine.footprint import count_connections
from benchmarks.engine.harness import Harness, WrongResultError
from benchmarks.engine.live import sign_in
from benchmarks.engine.table import format_number, format_table
from benchmarks.engine.workloads import MANY_SUBTASKS, TRIAGE, Workload, build_answer, build_long_run_workload

INTERVAL_COUNT, TABS = 6, 10
LONG_RUN = build_long_run_workload(20)
# How far the last interval's median may be above the second's. In the first, caches are still filling.
MAX_GROWTH = {"Memory, MB": 1.1, "Database connections": 1.25, "Open files": 1.25, "Threads": 1.25}
MAX_GROWTH |= {"A card, ms": 1.5, "Board, ms": 1.5, "Dashboard, ms": 1.5, "Search, ms": 1.5}


class Soak:
    def __init__(self, deployment: Deployment, seconds: float) -> None:
        for workload in (LONG_RUN, MANY_SUBTASKS):
            deployment.prepare_workload(workload, warm_up_count=1)
        self.deployment = deployment
        self.seconds = seconds
        self.cookie = sign_in(deployment)
        self.tickets = count()
        self.browser = httpx2.Client(base_url=deployment.api.url, headers={"Cookie": self.cookie}, trust_env=False)
        self.samples: dict[tuple[str, int], list[float]] = defaultdict(list)
        self.start_time = 0.0
        self.stop_event = Event()

    def run(self) -> None:
        actions: list[tuple[float, Callable[[], object]]] = [
            (0.5, lambda: self._record_duration("A card, ms", lambda: self._submit_and_wait(TRIAGE))),
            (10, lambda: self.deployment.submit_tasks(30)),
            (10, lambda: self._submit_and_wait(LONG_RUN)),
            (60, lambda: self._submit_and_wait(MANY_SUBTASKS)),
            (3, self._load_pages),
            (2, self._sample_resources),
            *[(0.0, self._watch_board)] * TABS,
        ]
        self.start_time = time.monotonic()
        with ThreadPoolExecutor(len(actions)) as threads:
            results = threads.map(lambda arguments: self._repeat_action(*arguments), actions)
            self.stop_event.wait(self.seconds)
            self.stop_event.set()
            list(results)

    def _repeat_action(self, period: float, action: Callable[[], object]) -> None:
        try:
            while not self.stop_event.is_set():
                start_time = time.monotonic()
                action()
                self.stop_event.wait(start_time + period - time.monotonic())
        finally:
            self.stop_event.set()

    def _record_sample(self, measure: str, value: float) -> None:
        self.samples[measure, int(INTERVAL_COUNT * (time.monotonic() - self.start_time) / self.seconds)].append(value)

    def _record_duration(self, measure: str, action: Callable[[], object]) -> None:
        start_time = time.perf_counter()
        action()
        self._record_sample(measure, 1000 * (time.perf_counter() - start_time))

    def _submit_and_wait(self, workload: Workload) -> None:
        request = workload.build_submission(ticket := next(self.tickets))
        task = self.deployment.api.post(f"crews/{workload.name}/tasks/", request, headers={"Prefer": "wait=25"})
        if task["answer"] != build_answer(ticket):
            raise WrongResultError(f"Ticket {ticket} is {task['status']}: {task['reason']}")

    def _load_pages(self) -> None:
        for measure, page in {"Board": "", "Dashboard": "dashboard/", "Search": "history/?q=invoice"}.items():
            path = f"/crews/triage/{page}"
            self._record_duration(f"{measure}, ms", lambda path=path: self.browser.get(path).raise_for_status())

    def _watch_board(self) -> None:
        """Keep a WebSocket open for 15 seconds. Repeated calls expose any leak per connection."""
        url = self.deployment.api.url
        address = f"{url.replace('http', 'ws')}/live/crews/triage/"
        close_time = time.monotonic() + 15
        with connect(address, origin=Origin(url), additional_headers={"Cookie": self.cookie}, proxy=None) as socket:
            while time.monotonic() < close_time and not self.stop_event.is_set():
                with suppress(TimeoutError):
                    socket.recv(timeout=1)

    def _sample_resources(self) -> None:
        processes = [psutil.Process(process.pid) for process in self.deployment.installation.processes]
        self._record_sample("Memory, MB", sum(process.memory_info().rss for process in processes) / 1e6)
        self._record_sample("Database connections", count_connections(self.deployment))
        self._record_sample("Open files", sum(process.num_fds() for process in processes))
        self._record_sample("Threads", sum(process.num_threads() for process in processes))

    def print_report(self) -> bool:
        """Print each measure's median per interval, and return whether all stayed within `MAX_GROWTH`."""
        medians = {
            measure: [median(self.samples[measure, interval]) for interval in range(INTERVAL_COUNT)]
            for measure in MAX_GROWTH
        }
        flat = {measure: values[-1] <= values[1] * MAX_GROWTH[measure] for measure, values in medians.items()}
        head = [
            self.deployment.name,
            *(f"To {self.seconds * n / INTERVAL_COUNT / 60:g} min" for n in range(1, INTERVAL_COUNT + 1)),
            "Flat",
        ]
        rows = [[name, *map(format_number, values), "yes" if flat[name] else "NO"] for name, values in medians.items()]
        task_count = self.deployment.list_newest_tasks(1)[0]["number"]
        print(format_table([head, *rows]), f"{task_count:,} triage cards.\n", sep="\n\n")
        return all(flat.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = 60 * parser.parse_args().minutes
    with ExitStack() as stack, ThreadPoolExecutor(len(DEPLOYMENT_MODES)) as threads:
        harness = Harness(stack, repeats=1, all_peers=False)
        soaks = [Soak(stack.enter_context(start_deployment(harness, mode)), seconds) for mode in DEPLOYMENT_MODES]
        list(threads.map(Soak.run, soaks))
        verdicts = [soak.print_report() for soak in soaks]
    raise SystemExit(0 if all(verdicts) else "A measure grew by more than its MAX_GROWTH.")


if __name__ == "__main__":
    main()
