"""The mock model and shop. Both fail and hang at random, and record every request that they receive."""

import asyncio
import json
import random
import time
from collections import defaultdict
from dataclasses import dataclass

from aiohttp import web

from benchmarks.chaos.workload import DOLLARS_PER_MILLION, Order, build_model_reply
from tests.support.loopback import LoopbackServer
from tests.support.model import RecordedModelRequest

_OUTPUT_TOKENS = 20
_CLAIM_CHECK_TURN = -1


@dataclass(eq=False)
class ReceivedRequest:
    order: Order
    worker: str  # the process's name, which is also its API key
    start_time: float
    end_time: float | None = None


@dataclass(eq=False)
class ModelRequest(ReceivedRequest):
    agent: str = ""
    turn: int = 0
    billed_cost: float = 0.0


@dataclass(eq=False)
class WriteRequest(ReceivedRequest):
    key: str = ""
    idempotent: bool = False
    throttled: bool = False  # the shop returned 429, so the request may be repeated
    applied: bool = False


class UnreliableServer(LoopbackServer):
    def __init__(self, rng: random.Random) -> None:
        super().__init__()
        self.rng = rng
        self.is_down = False
        self.stall_count = 0  # while it is above 0, responses are delayed, so that a fault can occur mid-call

    def choose_outcome(self, **percent: float) -> str:
        """Return a random outcome: a key of `percent` with that probability, else "success".

        During an outage, the outcome is always "error".
        """
        chosen = self.rng.choices(["success", *percent], [100 - sum(percent.values()), *percent.values()])[0]
        return "error" if self.is_down else chosen

    async def send_response(self, request: ReceivedRequest, outcome: str, body: object) -> web.Response:
        """Respond with `body` or an error, according to `outcome`, and record the end time of `request`."""
        try:
            await asyncio.sleep(3600 if outcome == "hang" else self.rng.uniform(0.01, 0.2))
            while self.stall_count and isinstance(request, ModelRequest | WriteRequest):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        finally:
            request.end_time = time.monotonic()
        if outcome == "success":
            return web.json_response(body)
        return web.json_response({"error": {"message": "Not now."}}, status=429 if outcome == "throttle" else 500)


class MockModel(UnreliableServer):
    def __init__(self, rng: random.Random) -> None:
        self.calls: list[ModelRequest] = []  # a reply's marker contains its index in this list
        self.by_order: defaultdict[Order, list[ModelRequest]] = defaultdict(list)
        super().__init__(rng)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        model_request = RecordedModelRequest(json.loads(raw := await request.read()))
        order = Order.parse_from(model_request.text)
        worker = request.headers["Authorization"].removeprefix("Bearer ")
        turn = _CLAIM_CHECK_TURN if model_request.is_claim_check else model_request.turn
        call = ModelRequest(order, worker, time.monotonic(), agent=model_request.model, turn=turn)
        message = {"role": "assistant", **build_model_reply(model_request, order, f"reply-{len(self.calls)}")}
        for index, tool_call in enumerate(message.get("tool_calls", [])):
            tool_call["id"] = f"call_{len(self.calls)}_{index}"
        self.calls.append(call)
        self.by_order[order].append(call)
        outcome = self.choose_outcome(error=1, throttle=0.1, hang=0.4)
        tokens = len(raw) // 4
        if outcome in ("success", "hang"):  # a provider bills a call whether or not its caller is still there
            call.billed_cost = (tokens + _OUTPUT_TOKENS) * DOLLARS_PER_MILLION[model_request.model] / 1e6
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": tokens, "completion_tokens": _OUTPUT_TOKENS, "total_tokens": tokens + _OUTPUT_TOKENS}
        head = {"id": "scripted", "object": "chat.completion", "created": 1, "model": model_request.model}
        return await self.send_response(call, outcome, {**head, "choices": [choice], "usage": usage})


class MockShop(UnreliableServer):
    """Pays every refund that it receives, and honours the Idempotency-Key header only for credits."""

    def __init__(self, rng: random.Random, model: MockModel) -> None:
        self.model = model
        self.writes: list[WriteRequest] = []
        self.by_order: defaultdict[Order, list[WriteRequest]] = defaultdict(list)
        super().__init__(rng)

    def get_payments(self, order: Order) -> list[WriteRequest]:
        return [write for write in self.by_order[order] if write.applied]

    async def handle(self, request: web.BaseRequest) -> web.Response:
        order = Order.parse_from(request.query_string + await request.text())
        worker = self.model.by_order[order][-1].worker
        if request.method == "GET":
            return await self.send_response(
                ReceivedRequest(order, worker, time.monotonic()), self.choose_outcome(error=1, hang=0.4), {"seats": 5}
            )
        outcome = self.choose_outcome(error=1, error_after_paying=1, throttle=1, hang=1)
        write = WriteRequest(order, worker, time.monotonic(), key=request.headers["Idempotency-Key"])
        write.idempotent = request.path.endswith("credits")
        write.throttled = outcome == "throttle"
        is_replay = write.idempotent and any(earlier.key == write.key for earlier in self.get_payments(order))
        write.applied = outcome not in ("error", "throttle") and not is_replay
        self.writes.append(write)
        self.by_order[order].append(write)
        return await self.send_response(write, outcome, {"paid": True})
