"""The REST client of the chaos run, which submits tasks and acts as the operator for those that wait."""

import random
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import httpx2

from benchmarks.chaos.deployment import Deployment
from benchmarks.chaos.faults import FaultInjector
from benchmarks.chaos.workload import TIMEOUT, Order

REQUEST_DEADLINE_SECONDS = 300
RETRYABLE_REASON_CODES = ("model_failed", "loop", "kills_workers")


class ChaosClient:
    def __init__(self, deployment: Deployment, faults: FaultInjector) -> None:
        self.deployment = deployment
        self.faults = faults
        headers = {"Authorization": f"Bearer {deployment.create_admin_key()}"}
        self.http = httpx2.Client(headers=headers, timeout=30, trust_env=False, verify=False)
        self.accepted: dict[Order, str] = {}
        self.approved_at: dict[Order, float] = {}
        self.action_counts: Counter[str] = Counter()
        self.server_errors: list[str] = []
        self._unknown_since: dict[str, float] = {}

    def send_request(self, method: str, path: str, body: object = None, retry: bool = True) -> Any:
        """Send a request to a random web process, and return the response's JSON, or None for a 409.

        With `retry`, connection errors and 5xx responses are retried. Without it, they return None.
        """
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        deadline = time.monotonic() + REQUEST_DEADLINE_SECONDS
        while time.monotonic() < deadline:
            try:
                url = f"{random.choice(self.deployment.web_processes).url}/api/v1/{path}"
                response = self.http.request(method, url, json=body, headers=headers)
            except IndexError, httpx2.TransportError:
                pass
            else:
                if response.status_code < 500:
                    assert response.is_success or response.status_code == 409, (path, response.text)
                    return response.json() if response.is_success else None
                if response.status_code != 503:
                    self.server_errors.append(f"{method} {path} answered {response.status_code}")
            if not retry:
                return None
            time.sleep(0.2)
        raise TimeoutError(f"No web process answered {path}.")

    def iterate_results(self, path: str) -> Iterator[dict[str, Any]]:
        """Yield the results of every page of the list at `path`."""
        while path:
            page = self.send_request("GET", path)
            yield from page["results"]
            path = (page["next"] or "").partition("/api/v1/")[2]

    def submit_orders(self, orders: list[Order]) -> None:
        for crew in sorted({order.crew for order in orders}):
            batch = [order for order in orders if order.crew == crew]
            reply = self.send_request(
                "POST", f"crews/{crew}/tasks/batch/", {"tasks": [order.submission for order in batch]}
            )
            self.accepted |= {order: task["id"] for order, task in zip(batch, reply["results"], strict=True)}

    def handle_waiting_tasks(self) -> None:
        """Decide pending approvals and unblock waiting tasks. A failed action is repeated by the next call."""
        for approval in list(self.iterate_results("approvals/?status=pending&limit=1000")):
            order = Order.parse_from(approval["arguments"]["order"])
            if order.kind != "rejected":
                self.approved_at.setdefault(order, time.monotonic())
            verdict = "reject" if order.kind == "rejected" else "approve"
            self._post_action(verdict, f"approvals/{approval['id']}/{verdict}/")
        for task in list(self.iterate_results("tasks/?status=waiting&limit=1000")):
            code = task["reason"]["code"]
            if code == "outcome_unknown":
                self._settle_unknown_writes(task)
            elif code == "max_cost" and Order.parse_from(task["message"]).kind in ("runaway", "swarm"):
                self._post_action(code, f"tasks/{task['id']}/resolve/", {"answer": "Stopped at its cap."})
            elif code in RETRYABLE_REASON_CODES:
                self._post_action(code, f"tasks/{task['id']}/retry/")

    def _settle_unknown_writes(self, task: dict[str, Any]) -> None:
        """Settle the unknown writes of `task` from the shop's records.

        A write is reported as not applied only once no request can still be in flight.
        """
        for write in self.iterate_results(f"tasks/{task['id']}/writes/"):
            if write["status"] != "unknown":
                continue
            since = max(self._unknown_since.setdefault(write["id"], time.monotonic()), self.faults.resumed_at)
            is_quiet = time.monotonic() > since + TIMEOUT and not any(
                process.is_frozen for process in self.deployment.processes
            )
            payments = self.faults.shop.get_payments(Order.parse_from(task["message"]))
            if (happened := any(payment.key == write["id"] for payment in payments)) or is_quiet:
                self._post_action(
                    "outcome_unknown", f"tasks/{task['id']}/writes/{write['id']}/settle/", {"happened": happened}
                )

    def _post_action(self, action: str, path: str, body: object = None) -> None:
        self.action_counts[action] += self.send_request("POST", path, body or {}, retry=False) is not None
