"""The model and the account service, in a process of their own. Each reply depends only on its request."""

import asyncio
import json
import re
import resource
import sys
import uuid
from collections import Counter
from typing import Any, NamedTuple

import uvloop
from aiohttp import web

from benchmarks.engine.workloads import RELAYS, SUBTASKS, build_answer

Json = dict[str, Any]
REASON = "The card on file has expired."


class ToolCall(NamedTuple):
    name: str
    arguments: Json


def choose_reply(model: str, request: str) -> str | ToolCall:
    """Return the next reply to the transcript in `request`, for the agent that `model` or a peer's prompt names."""
    if not (match := re.search(r"ticket (\d+)", request)):
        raise web.HTTPBadRequest(text="There is no ticket number in the request.")
    ticket = match[1]
    lookup_count = request.count("card_expired")
    handoff = {"reason": REASON, "summary": "No bug: the payment was declined."}
    if model == "router":
        return json.dumps({"agent": "technical", "confidence": 0.95, "reason": "It reports an error."})
    if model == "technical":
        return (
            ToolCall("delegate_task", {"agent": "billing", **handoff})
            if lookup_count
            else ToolCall("get_account", {"id": ticket})
        )
    if model.startswith("relay"):
        next_index = int(model.removeprefix("relay")) + 1
        return ToolCall(
            "delegate_task", {"agent": f"relay{next_index}" if next_index < RELAYS else "billing", **handoff}
        )
    if model.startswith("reads") and lookup_count < int(model.removeprefix("reads")):
        return ToolCall("get_account", {"id": f"{ticket}-{lookup_count}"})
    if model == "splitter" and build_answer(int(ticket)) not in request:
        parts = [{"agent": "general", "message": f"Part {index} of ticket {ticket}."} for index in range(SUBTASKS)]
        return ToolCall("create_subtasks", {"subtasks": parts})
    if "You route each" in request:
        if not (tools := [tool["function"]["name"] for tool in json.loads(request).get("tools") or ()]):
            return "technical"
        handoff_tool = "transfer_to_technical"
        return ToolCall(handoff_tool, {}) if handoff_tool in tools else ToolCall(tools[0], {"agent": "technical"})
    if "You fix technical" in request and "transfer_to_billing" in request:
        return (
            ToolCall("transfer_to_billing", {"reason": REASON})
            if lookup_count
            else ToolCall("get_account", {"id": ticket})
        )
    if model.startswith(("general", "reads", "splitter")) or ("You resolve billing" in request and REASON in request):
        return build_answer(int(ticket))
    raise web.HTTPBadRequest(text="The request is not a step of any workload.")


def build_chat_completion(reply: str | ToolCall, model: str, tokens: int) -> Json:
    message: Json = {"role": "assistant", "content": reply}
    if isinstance(reply, ToolCall):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        message |= {"content": None, "tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": function}]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if isinstance(reply, ToolCall) else "stop"}
    usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion", "created": 1, "model": model}
    return head | {"choices": [choice], "usage": usage}


def build_openai_response(reply: str | ToolCall, model: str, tokens: int) -> Json:
    assert isinstance(reply, str), "only answers are timed on this protocol"
    text = {"type": "output_text", "text": reply, "annotations": []}
    message = {"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": [text]}
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20} | details
    head = {"id": "resp", "object": "response", "created_at": 1, "model": model, "status": "completed"}
    return head | {"output": [message], "usage": usage, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}


def build_anthropic_message(reply: str | ToolCall, model: str, tokens: int) -> Json:
    block: Json = {"type": "text", "text": reply}
    if isinstance(reply, ToolCall):
        block = {"type": "tool_use", "id": uuid.uuid4().hex, "name": reply.name, "input": reply.arguments}
    head = {"id": "msg", "type": "message", "role": "assistant", "model": model}
    stop_reason = "tool_use" if isinstance(reply, ToolCall) else "end_turn"
    return head | {
        "content": [block],
        "stop_reason": stop_reason,
        "usage": {"input_tokens": tokens, "output_tokens": 20},
    }


def build_google_response(reply: str | ToolCall, model: str, tokens: int) -> Json:
    part = (
        {"functionCall": {"name": reply.name, "args": reply.arguments}}
        if isinstance(reply, ToolCall)
        else {"text": reply}
    )
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 20}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}


PROTOCOLS = {
    "chat/completions": build_chat_completion,
    "responses": build_openai_response,
    "messages": build_anthropic_message,
    "generateContent": build_google_response,
}


class MockServer:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.seconds = 0.0
        self.barrier = asyncio.Barrier(1)

    async def handle_model_call(self, request: web.Request) -> web.Response:
        text = (await request.read()).decode()
        model = request.match_info.get("model") or json.loads(text)["model"]
        reply = PROTOCOLS[request.match_info["protocol"]](choose_reply(model, text), model, len(text) // 4)
        if self.barrier.parties > 1:
            await self.barrier.wait()
        if self.seconds:
            await asyncio.sleep(self.seconds)
        self.counts["calls"] += 1
        return web.json_response(reply)

    async def get_account(self, request: web.Request) -> web.Response:
        self.counts["lookups"] += 1
        return web.json_response({"id": request.match_info["id"], "plan": "pro", "status": "card_expired"})

    async def reset(self, request: web.Request) -> web.Response:
        settings = await request.json()
        self.counts = Counter()
        self.seconds = settings["seconds"]
        self.barrier = asyncio.Barrier(settings["barrier_size"])
        return web.Response()

    async def get_counts(self, request: web.Request) -> web.Response:
        """Return the counts, once the number of model calls has reached the query parameter `calls`."""
        while self.counts["calls"] < int(request.query["calls"]):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        return web.json_response([self.counts["calls"], self.counts["lookups"]])


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    mock = MockServer()
    app = web.Application()
    app.router.add_post("/v1/{protocol:chat/completions|responses|messages}", mock.handle_model_call)
    app.router.add_post("/v1beta/models/{model}:{protocol:generateContent}", mock.handle_model_call)
    app.router.add_get("/accounts/{id}", mock.get_account)
    app.router.add_post("/counts", mock.reset)
    app.router.add_get("/counts", mock.get_counts)
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None, loop=uvloop.new_event_loop()
    )
