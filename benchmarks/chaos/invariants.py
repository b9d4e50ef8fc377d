"""Checks Crewboard's record of each task against the requests that the mock shop and model received."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any

from benchmarks.chaos.client import ChaosClient
from benchmarks.chaos.mock_services import MockModel, MockShop, ModelRequest
from benchmarks.chaos.workload import CONCURRENCY_LIMITS, DAILY_COST, MAX_COST, STAGE_DEPENDENCIES, WRITE_TOOLS, Order

CHECKS = (
    *("cards lost", "cards doubled", "cards stuck", "writes repeated", "writes not approved", "answers untrue"),
    *("agents over their limit", "caps passed", "stages early", "histories broken", "counts wrong", "crashes"),
)
_EXPECTED_ANSWER_PREFIXES = {"rejected": "Declined", "runaway": "Stopped", "swarm": ("Answered", "Stopped")}
TaskJson = dict[str, Any]
Violation = tuple[str, str]


def is_finished_or_over_budget(task: TaskJson) -> bool:
    out_of_budget = task["crew"] == "thrifty" and (task["reason"] or {}).get("code") == "daily_cost"
    return task["status"] == "resolved" or out_of_budget


class InvariantChecker:
    def __init__(self, client: ChaosClient, model: MockModel, shop: MockShop, days: int) -> None:
        self.client = client
        self.model = model
        self.shop = shop
        self.days = days
        self.peak_concurrency: dict[str, int] = {}
        self._used_calls: list[ModelRequest] = []  # the calls whose replies are in some task's steps

    def find_violations(self) -> dict[str, list[str]]:
        """Return the violation messages for each name in `CHECKS`."""
        tasks = list(self.client.iterate_results("tasks/?limit=1000"))
        with ThreadPoolExecutor(4) as readers:
            violations = [
                violation
                for history in readers.map(lambda task: list(self._check_history(task)), tasks)
                for violation in history
            ]
        violations += [
            *self._check_tasks(tasks),
            *self._check_writes(tasks),
            *self._check_concurrency(),
            *self._check_cost_limits(),
            *self._check_metrics(tasks),
        ]
        violations += self._check_stage_order()
        violations += [("crashes", message) for message in self.client.deployment.crashes + self.client.server_errors]
        return {check: [message for kind, message in violations if kind == check] for check in CHECKS}

    def _check_tasks(self, tasks: list[TaskJson]) -> Iterator[Violation]:
        """Check that each accepted task and child task exists exactly once, and has finished."""
        ids = {task["id"] for task in tasks}
        yield from (("cards lost", str(order)) for order, pk in self.client.accepted.items() if pk not in ids)
        task_counts = Counter(Order.parse_from(task["message"]) for task in tasks)
        yield from (("cards doubled", str(order)) for order, count in task_counts.items() if count > 1)
        finished = (Order.parse_from(task["message"]) for task in tasks if task["status"] == "resolved")
        yield from (("cards lost", str(part)) for order in finished for part in order.parts if part not in task_counts)
        for task in tasks:
            if not is_finished_or_over_budget(task):
                yield "cards stuck", f"{task['message']} {task['status']}: {task['reason']}"

    def _check_writes(self, tasks: list[TaskJson]) -> Iterator[Violation]:
        """Check that each order was paid at most once, after any approval, and that its answer matches the payment."""
        for order, writes in self.shop.by_order.items():
            unsafe_send_counts = Counter(write.key for write in writes if not (write.idempotent or write.throttled))
            if len(self.shop.get_payments(order)) > 1 or max(unsafe_send_counts.values(), default=0) > 1:
                yield "writes repeated", f"{order} was sent {len(writes)} times"
            needs_approval = order.kind in ("approved", "rejected")
            if needs_approval and writes and writes[0].start_time < self.client.approved_at.get(order, float("inf")):
                yield "writes not approved", str(order)
        for task in tasks:
            order = Order.parse_from(task["message"])
            expects_payment = order.kind in WRITE_TOOLS and order.kind != "rejected"
            expected_prefix = _EXPECTED_ANSWER_PREFIXES.get(order.kind, "Paid" if expects_payment else "Answered")
            is_accurate = str(task["answer"]).startswith(expected_prefix) and expects_payment == bool(
                self.shop.get_payments(order)
            )
            if task["status"] == "resolved" and not is_accurate:
                yield "answers untrue", f"{order}: {task['answer']}"

    def _check_history(self, task: TaskJson) -> Iterator[Violation]:
        """Check the events, steps and usage of `task` against the model's calls, and record which calls were used."""
        order = Order.parse_from(task["message"])
        events, steps = (
            list(self.client.iterate_results(f"tasks/{task['id']}/{resource}/")) for resource in ("events", "steps")
        )
        kinds = [event["kind"] for event in events]
        model_steps = [step for step in steps if step.get("model")]
        marker_matches = (re.search(r"reply-(\d+)", step["data"].get("text") or "") for step in model_steps)
        used_calls = [self.model.calls[int(marker[1])] for marker in marker_matches if marker]
        self._used_calls += used_calls
        positions = sorted(record["id"] for record in events + steps)
        turns = Counter((call.agent, call.turn) for call in used_calls)
        for problem, is_violated in {
            "has a gap": positions != list(range(1, len(positions) + 1)),
            "was not resolved exactly once": kinds.count("resolved") != (task["status"] == "resolved"),
            "has a turn twice": max(turns.values(), default=0) > 1,
            "has another card's reply": any(call.order != order for call in used_calls),
            "lacks a usage row": not len(self.model.by_order[order])
            <= len(model_steps)
            == task["usage"]["model_calls"],
            "understates its cost": (task["usage"]["cost"] or 0) + 1e-6 < self._get_billed_cost(order),
        }.items():
            if is_violated:
                yield "histories broken", f"{order} {problem}"

    def _check_concurrency(self) -> Iterator[Violation]:
        """Check each agent's peak concurrency against its limit.

        Only calls whose replies were used count, because a suspended worker's call may have lost its slot.
        """
        changes = defaultdict(list)
        for call in self._used_calls:
            if call.agent in CONCURRENCY_LIMITS:
                changes[call.order.crew, call.agent] += [(call.start_time, +1), (call.end_time, -1)]
        for (crew, agent), timeline in changes.items():
            peak = max(accumulate(change for _, change in sorted(timeline)))
            self.peak_concurrency[agent] = max(peak, self.peak_concurrency.get(agent, 0))
            if peak > CONCURRENCY_LIMITS[agent]:
                yield "agents over their limit", f"{agent} of {crew} ran {peak} cards"

    def _check_stage_order(self) -> Iterator[Violation]:
        """Check that no workflow stage called the model before its dependencies were answered."""
        answer_times = {
            call.order: call.end_time for call in sorted(self._used_calls, key=lambda call: call.start_time)
        }
        for stages in (order.parts for order in self.client.accepted if order.kind == "workflow"):
            for stage in stages:
                ready_time = max(
                    (answer_times.get(stages[part - 1], math.inf) for part in STAGE_DEPENDENCIES[stage.part]), default=0
                )
                if any(call.start_time < ready_time for call in self.model.by_order[stage]):
                    yield "stages early", str(stage)

    def _get_billed_cost(self, order: Order) -> float:
        return sum(call.billed_cost for call in self.model.by_order[order])

    def _check_cost_limits(self) -> Iterator[Violation]:
        for order in self.client.accepted:
            if sum(map(self._get_billed_cost, [order, *order.parts])) > MAX_COST:
                yield "caps passed", str(order)
        if (
            spent := sum(call.billed_cost for call in self.model.calls if call.order.crew == "thrifty")
        ) > DAILY_COST * self.days:
            yield "caps passed", f"thrifty spent ${spent:.4f}"

    def _check_metrics(self, tasks: list[TaskJson]) -> Iterator[Violation]:
        for crew in ("support", "thrifty"):
            metrics = self.client.send_request("GET", f"crews/{crew}/metrics/")
            statuses = Counter(task["status"] for task in tasks if task["crew"] == crew)
            if (metrics["active_tasks"], metrics["queue_depth"]) != (statuses["running"], statuses["queued"]):
                yield "counts wrong", f"{crew} has {dict(statuses)}, and reports {metrics}"
