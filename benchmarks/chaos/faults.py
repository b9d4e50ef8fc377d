"""Fault injection. Recovery from each fault runs in the background, so that faults overlap."""

import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from subprocess import Popen

from benchmarks.chaos.deployment import Deployment
from benchmarks.chaos.interceptor import MessageInterceptor
from benchmarks.chaos.mock_services import MockModel, MockShop, ModelRequest, ReceivedRequest, UnreliableServer
from tests.support.loopback import wait_until

COMMON_FAULTS = ("kill_worker", "kill_mid_write", "freeze_worker", "stop_worker", "model_down", "shop_down")
MESSAGE_FAULTS = ("drop_messages", "repeat_messages", "delay_messages")
SERVER_FAULTS = ("kill_web", "restart_postgres", "flush_redis", "restart_redis", "redis_down", *MESSAGE_FAULTS)


def wait_at_most(condition: Callable[[], object], seconds: float) -> None:
    """Wait until `condition` is true or `seconds` have passed, without raising on timeout."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


class FaultInjector:
    """Has one method for each name in `COMMON_FAULTS` and `SERVER_FAULTS`, which `--faults` accepts."""

    def __init__(self, deployment: Deployment, model: MockModel, shop: MockShop, rng: random.Random) -> None:
        self.deployment = deployment
        self.model = model
        self.shop = shop
        self.rng = rng
        self.injection_counts: Counter[str] = Counter()
        self.interrupted_calls: list[tuple[ModelRequest, float]] = []  # each call whose worker was killed, and when
        self.resumed_at = 0.0
        self.redis_outage_call_count = 0  # the model calls that began while `redis_down` lasted
        self._recovery_executor = ThreadPoolExecutor(32)
        self._recoveries: list[Future[None]] = []
        self._server_locks = {"postgres": threading.Lock(), "redis": threading.Lock()}

    def inject_fault(self, name: str) -> None:
        getattr(self, name)()
        self.injection_counts[name] += 1

    def wait_for_recoveries(self) -> None:
        for recovery in self._recoveries:
            recovery.result()

    def _schedule_recovery(self, delay: float, *steps: Callable[[], object]) -> None:
        """Run `steps` in order on a background thread, after `delay` seconds."""

        def run_recovery() -> None:
            time.sleep(delay)
            for step in steps:
                step()

        self._recoveries.append(self._recovery_executor.submit(run_recovery))

    def _signal_mid_call(
        self, service: UnreliableServer, requests: Sequence[ReceivedRequest], signal_number: int
    ) -> Popen[bytes]:
        """Send `signal_number` to a worker with an open request to `service`, and return the worker.

        If no worker has one within 60 seconds, any worker is chosen.
        """
        wait_until(lambda: self.deployment.workers, 300)

        def list_busy_workers() -> list[Popen[bytes]]:
            waiting = {request.worker for request in requests[-500:] if request.end_time is None}
            return [worker for worker in self.deployment.workers if worker.name in waiting]

        service.stall_count += 1
        wait_at_most(list_busy_workers, 60)
        target = self.rng.choice(list_busy_workers() or wait_until(lambda: self.deployment.workers, 300))
        target.calls = [
            call for call in self.model.calls[-500:] if call.worker == target.name and call.end_time is None
        ]
        target.is_frozen = signal_number == signal.SIGSTOP
        target.is_stopping = signal_number == signal.SIGTERM
        target.send_signal(signal_number)
        if signal_number == signal.SIGKILL:
            self.interrupted_calls += [(call, time.monotonic()) for call in target.calls]
            target.wait()
        service.stall_count -= 1
        return target

    def kill_worker(self) -> None:
        self._signal_mid_call(self.model, self.model.calls, signal.SIGKILL)

    def kill_mid_write(self) -> None:
        self._signal_mid_call(self.shop, self.shop.writes, signal.SIGKILL)

    def stop_worker(self) -> None:
        self._signal_mid_call(self.shop, self.shop.writes, signal.SIGTERM)

    def freeze_worker(self) -> None:
        """Suspend a worker during a model call. The first suspension outlasts the lease, as do half of the others."""
        target = self._signal_mid_call(self.model, self.model.calls, signal.SIGSTOP)
        lease = self.deployment.lease
        is_brief = self.injection_counts["freeze_worker"] and self.rng.random() < 0.5

        def resume_worker() -> None:
            if not is_brief and len(self.deployment.processes) > 1:
                wait_at_most(lambda: all(self.find_retry_call(call) for call in target.calls), 15)
            target.send_signal(signal.SIGCONT)
            self.resumed_at = time.monotonic()
            target.is_frozen = False

        self._schedule_recovery(lease * self.rng.uniform(0.1, 0.7) if is_brief else lease + 1, resume_worker)

    def find_retry_call(self, call: ModelRequest) -> ModelRequest | None:
        """Return the first later model call that another process made for the same task as `call`."""
        later_calls = (other for other in self.model.by_order[call.order] if other.start_time > call.start_time)
        return next((other for other in later_calls if other.worker != call.worker), None)

    def kill_web(self) -> None:
        self.rng.choice(wait_until(lambda: self.deployment.web_processes, 300)).kill()

    def restart_postgres(self) -> None:
        self._restart_server("postgres", self.deployment.postgres.stop, self.deployment.postgres.start)

    def restart_redis(self) -> None:
        self._restart_server("redis", self.deployment.redis.close, self.deployment.redis.start)

    def _restart_server(self, name: str, stop: Callable[[], None], start: Callable[[], None]) -> None:
        self._server_locks[name].acquire()
        stop()
        self._schedule_recovery(self.rng.uniform(0, 2), start, self._server_locks[name].release)

    def flush_redis(self) -> None:
        wait_until(self.deployment.redis.flush, 120)

    def redis_down(self) -> None:
        """Stop Redis for three lease periods, which is a minute by default. Repeats are as brief as a restart."""
        if self.injection_counts["redis_down"]:
            self.restart_redis()
            return
        self._server_locks["redis"].acquire()
        self.deployment.redis.close()
        first_call_index = len(self.model.calls)

        def count_calls() -> None:
            self.redis_outage_call_count = len(self.model.calls) - first_call_index

        steps = count_calls, self.deployment.redis.start, self._server_locks["redis"].release
        self._schedule_recovery(3 * self.deployment.lease, *steps)

    @cached_property
    def interceptor(self) -> MessageInterceptor:
        return MessageInterceptor(self.deployment.redis.url)

    def drop_messages(self) -> None:
        self._start_interception("dropped", copy_count=0)

    def repeat_messages(self) -> None:
        self._start_interception("repeated", copy_count=3)

    def delay_messages(self) -> None:
        self._start_interception("delayed", copy_count=1, is_delayed=True)

    def _start_interception(self, outcome: str, copy_count: int, is_delayed: bool = False) -> None:
        seconds = self.deployment.lease * self.rng.uniform(0.3, 0.6)
        self._schedule_recovery(
            0, partial(self.interceptor.intercept_messages, outcome, seconds, copy_count, is_delayed)
        )

    def model_down(self) -> None:
        self._start_outage(self.model)

    def shop_down(self) -> None:
        self._start_outage(self.shop)

    def _start_outage(self, service: UnreliableServer) -> None:
        service.is_down = True
        self._schedule_recovery(self.rng.uniform(0.3, 1.5), lambda: setattr(service, "is_down", False))
