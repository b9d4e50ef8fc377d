"""What every measurement shares: the mock model, PostgreSQL, and CPU timing of process trees."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import httpx2
import psutil

from tests.support.loopback import find_free_port
from tests.support.servers import Postgres

ROOT = Path(__file__).parents[2]
CACHE = ROOT / "benchmarks" / ".peers"


class WrongResultError(Exception):
    """The workload did not run as specified, so its timing is invalid."""


class Timing(NamedTuple):
    cpu_ms: float  # per task
    seconds: float  # for all tasks


def get_cpu_seconds(pids: Iterable[int]) -> float:
    """Return the user and system time of `pids` and their children, including those that have exited."""
    total = 0.0
    for root in map(psutil.Process, pids):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


def measure_call(pids: list[int], task_count: int, work: Callable[[], object]) -> Timing:
    """Call `work`, and return the CPU time of `pids` per task and the elapsed time."""
    start_cpu = get_cpu_seconds(pids)
    start_time = time.perf_counter()
    work()
    seconds = time.perf_counter() - start_time
    return Timing(1000 * (get_cpu_seconds(pids) - start_cpu) / task_count, seconds)


class MockModel:
    def __init__(self) -> None:
        port = find_free_port()
        command = [sys.executable, "-u", "-m", "benchmarks.engine.mock", str(port)]
        self._process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)
        if not any(self._process.stdout or ()):
            raise WrongResultError("The mock did not start.")
        self.url = url = f"http://127.0.0.1:{port}"
        self.environment = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}
        self.environment |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "mock")
        self._http = httpx2.Client(base_url=self.url, timeout=180, trust_env=False)

    @contextmanager
    def expect_calls(self, calls: int, lookups: int, seconds: float = 0, barrier_size: int = 1) -> Iterator[None]:
        """Check that the block makes exactly `calls` model calls and `lookups` tool calls.

        Each model call blocks until `barrier_size` calls are in flight, and then takes `seconds`.
        """
        self.reset(seconds, barrier_size)
        yield
        if (counts := self.get_counts()) != [calls, lookups]:
            raise WrongResultError(
                f"There were {counts[0]} model calls and {counts[1]} lookups, not {calls} and {lookups}."
            )

    def reset(self, seconds: float = 0, barrier_size: int = 1) -> None:
        self._http.post("/counts", json={"seconds": seconds, "barrier_size": barrier_size}).raise_for_status()

    def get_counts(self, min_call_count: int = 0) -> list[int]:
        """Return the counts of model calls and lookups, once there have been `min_call_count` model calls."""
        try:
            return list(self._http.get("/counts", params={"calls": min_call_count}).json())
        except httpx2.ReadTimeout:
            raise WrongResultError(f"The model calls stopped at {self.get_counts()[0]} of {min_call_count}.") from None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


@dataclass
class Harness:
    stack: ExitStack
    repeats: int
    all_peers: bool

    @cached_property
    def mock(self) -> MockModel:
        return self.stack.enter_context(closing(MockModel()))

    @cached_property
    def postgres(self) -> Postgres:
        return self.stack.enter_context(closing(Postgres()))
