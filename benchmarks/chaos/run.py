"""One chaos run: submits tasks in waves, injects a fault during each wave, and then checks the invariants."""

import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks.chaos import workload
from benchmarks.chaos.client import ChaosClient
from benchmarks.chaos.deployment import Deployment
from benchmarks.chaos.faults import COMMON_FAULTS, SERVER_FAULTS, FaultInjector, wait_at_most
from benchmarks.chaos.invariants import InvariantChecker, is_finished_or_over_budget
from benchmarks.chaos.mock_services import MockModel, MockShop
from tests.support.loopback import wait_until

TASKS_PER_FAULT = 100


@dataclass(frozen=True)
class RunConfig:
    seed: int
    task_count: int
    worker_count: int = 3  # 0 for the embedded deployment
    lease: int = 20
    faults: Sequence[str] = ()  # by default, all that apply
    disabled_safeguard: str | None = None
    stall_timeout: float = 60  # seconds without progress, after which an open task counts as stuck


def run_chaos(config: RunConfig, directory: Path) -> dict[str, Any]:
    """Run the test that `config` describes, with logs in `directory`. Return its violations and statistics."""

    def create_rng(purpose: str) -> random.Random:
        return random.Random(f"{config.seed} {purpose}")

    start_time = time.monotonic()
    first_day = datetime.now(UTC).date()
    with ExitStack() as stack:
        model = stack.enter_context(closing(MockModel(create_rng("model"))))
        shop = stack.enter_context(closing(MockShop(create_rng("shop"), model)))
        deployment = stack.enter_context(
            closing(Deployment(directory, model.url, config.worker_count, config.lease, config.disabled_safeguard))
        )
        faults = FaultInjector(deployment, model, shop, create_rng("faults"))
        client = ChaosClient(deployment, faults)
        stack.callback(client.http.close)
        for crew in workload.build_crews(shop.url):
            client.send_request("PUT", f"crews/{crew['crew']}/", crew)
        wait_until(lambda: deployment.ready_processes == deployment.processes, 300)

        stop_event = threading.Event()
        with ThreadPoolExecutor(1) as operator:
            operator_future = operator.submit(_run_operator, client, stop_event)
            try:
                _send_waves(config, client, faults, create_rng("waves"))
                faults.wait_for_recoveries()
                _wait_until_idle(client, model, config.stall_timeout)
            finally:
                stop_event.set()
            operator_future.result()

        checker = InvariantChecker(client, model, shop, days=(datetime.now(UTC).date() - first_day).days + 1)
        violations = checker.find_violations()
    recovery_seconds = [
        retry_call.start_time - killed_at
        for call, killed_at in faults.interrupted_calls
        if (retry_call := faults.find_retry_call(call))
    ]
    return {
        "violations": violations,
        "cards": len(client.accepted),
        "subtasks and stages": sum(len(order.parts) for order in client.accepted),
        "seconds": round(time.monotonic() - start_time),
        "faults": dict(faults.injection_counts),
        "messages": dict(faults.interceptor.counts) if config.worker_count else {},
        "model calls": len(model.calls),
        "calls while Redis was down": faults.redis_outage_call_count,
        "writes received": len(shop.writes),
        "writes paid": sum(write.applied for write in shop.writes),
        "operator actions": dict(client.action_counts),
        "peak concurrency": {
            agent: f"{peak} of {workload.CONCURRENCY_LIMITS[agent]}" for agent, peak in checker.peak_concurrency.items()
        },
        "calls interrupted by kill": len(recovery_seconds),
        "max seconds until retry": round(max(recovery_seconds, default=0), 1),
    }


def _send_waves(config: RunConfig, client: ChaosClient, faults: FaultInjector, rng: random.Random) -> None:
    """Submit the tasks in waves, and inject one fault during each wave."""
    kinds = list(config.faults or COMMON_FAULTS + (SERVER_FAULTS if config.worker_count else ()))
    rounds = max(round(config.task_count / TASKS_PER_FAULT / len(kinds)), 1)
    schedule = [kind for _ in range(rounds) for kind in rng.sample(kinds, len(kinds))]
    orders = workload.generate_orders(config.task_count, rng)
    calls_by_order = faults.model.by_order

    def submit_wave(wave: list[workload.Order]) -> None:
        for start in range(0, len(wave), 10):
            client.submit_orders(wave[start : start + 10])
            time.sleep(0.1)

    with ThreadPoolExecutor(1) as requesters:
        for index, fault in enumerate(schedule):
            wave = orders[index :: len(schedule)]
            split_index = rng.randint(0, max(len(wave) - 20, 0))  # the rest arrive during the fault
            submit_wave(wave[:split_index])
            submit_future = requesters.submit(submit_wave, wave[split_index:])
            faults.inject_fault(fault)
            submit_future.result()
            # Faults keep pace with the work, however fast the machine.
            wait_at_most(
                lambda wave=wave: (
                    sum(any(map(calls_by_order.get, [order, *order.parts])) for order in wave) >= len(wave) / 2
                ),
                30,
            )


def _run_operator(client: ChaosClient, stop_event: threading.Event) -> None:
    while not stop_event.wait(0.5):
        client.handle_waiting_tasks()


def _wait_until_idle(client: ChaosClient, model: MockModel, stall_timeout: float) -> None:
    """Wait until every task is finished or over budget, or none has progressed for `stall_timeout` seconds."""
    progress = None
    changed_at = time.monotonic()
    while time.monotonic() < changed_at + stall_timeout:
        tasks = [
            task
            for column in ("todo", "in_progress")
            for task in client.iterate_results(f"tasks/?column={column}&limit=1000")
        ]
        if all(map(is_finished_or_over_budget, tasks)) and all(
            map(is_finished_or_over_budget, client.iterate_results("tasks/?limit=1000"))
        ):
            return
        is_starting = client.deployment.ready_processes != client.deployment.processes
        if progress != (progress := (len(tasks), len(model.calls))) or is_starting:
            changed_at = time.monotonic()
        time.sleep(0.3 + len(tasks) / 100)
