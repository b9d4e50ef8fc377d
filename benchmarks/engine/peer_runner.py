"""Runs the peers. uv gives each script its own environment, from the versions pinned in the script's header."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

from benchmarks.engine.harness import CACHE, Harness, MockModel, Timing, WrongResultError, measure_call
from benchmarks.engine.workloads import TRIAGE

CONCURRENCY = 16  # with an instant model


class Peer(NamedTuple):
    name: str
    script: str
    mode: str


# By the deployment of Crewboard that each is compared with. These modes save each step before the next, as it does.
BASELINE_PEERS = {
    "embedded": Peer("LangGraph, SQLite", "langgraph", "sqlite-sync"),
    "servers": Peer("LangGraph, PostgreSQL", "langgraph", "postgres-sync"),
}
FASTEST_DURABLE = Peer("LangGraph, PostgreSQL, saving in the background", "langgraph", "postgres")
OTHER_DURABLE = [
    Peer("LangGraph, SQLite, saving in the background", "langgraph", "sqlite"),
    FASTEST_DURABLE,
    Peer("Pydantic AI with DBOS, PostgreSQL", "pydantic_ai", "dbos-postgres"),
]
NOT_DURABLE = [
    Peer("Bare HTTP, not durable", "floor", "aiohttp"),
    Peer("OpenAI SDK, not durable", "floor", "openai"),
    Peer("OpenAI Agents SDK, not durable", "openai_agents", "bare"),
    Peer("CrewAI, not durable", "crewai", "flow"),
]


@dataclass
class RunningPeer:
    name: str
    mock: MockModel
    process: subprocess.Popen[str]
    pids: list[int]

    def run_tasks(self, task_count: int, seconds: float = 0) -> Timing:
        def request_and_wait() -> None:
            print(task_count, task_count if seconds else CONCURRENCY, file=self.process.stdin, flush=True)
            self.wait_until_done()

        with self.mock.expect_calls(
            task_count * TRIAGE.calls, lookups=0, seconds=seconds
        ):  # a peer checks its own tool
            return measure_call(self.pids, task_count, request_and_wait)

    def wait_until_done(self) -> None:
        if "done\n" not in (self.process.stdout or ()):
            raise WrongResultError(f"{self.name} stopped with the error above.")


@contextmanager
def start_peer(harness: Harness, peer: Peer) -> Iterator[RunningPeer]:
    script = Path(__file__).parent / "peers" / f"peer_{peer.script}.py"
    uv = [find_uv_bin(), "run", "--quiet", "--compile-bytecode", "--python", sys.executable, "--script", str(script)]
    environment = os.environ | {"UV_CACHE_DIR": str(CACHE / "uv"), "PYTHONPATH": ""}
    database = [harness.postgres.create_database()] if "postgres" in peer.mode else []
    command = [*uv, peer.mode, f"{harness.mock.url}/v1", *database]
    harness.mock.reset()
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        pids = [process.pid, *(harness.postgres.process.pid for _ in database)]
        running_peer = RunningPeer(peer.name, harness.mock, process, pids)
        running_peer.wait_until_done()
        yield running_peer
