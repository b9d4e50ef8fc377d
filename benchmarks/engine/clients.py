"""Measures each provider's client in this process.

The URL of OpenAI's Responses API is patched, because no setting points it at a mock.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from unittest.mock import patch

import uvloop

from benchmarks.engine.harness import Harness, WrongResultError
from benchmarks.engine.table import Row, format_spread
from benchmarks.engine.workloads import ACCOUNT_ID, TRIAGE, build_answer
from crews.providers.call import call_model, close_clients
from crews.providers.messages import (
    Message,
    ModelCall,
    ModelReply,
    Prompt,
    ToolCall,
    ToolDefinition,
    ToolResult,
    UserMessage,
)

CONCURRENCY, ROUNDS = 16, 10


def measure_clients(harness: Harness) -> Iterator[Row]:
    """CPU ms a model call, in each provider's client"""
    settings = harness.mock.environment
    protocols = {
        "OpenAI, Chat Completions": ("openai", settings),
        "OpenAI, Responses": ("openai", settings | {"OPENAI_BASE_URL": ""}),
        "Anthropic": ("anthropic", settings),
        "Google": ("google", settings),
    }
    harness.mock.reset()
    yield "Protocol", "After 1 tool call", "After 25 tool calls"
    for name, (provider, environment) in protocols.items():
        with patch.dict(os.environ, environment), patch("crews.providers.openai.OPENAI_URL", f"{harness.mock.url}/v1"):
            yield (
                name,
                *(
                    format_spread(
                        uvloop.run(_measure_cpu_ms(build_model_call(tool_call_count, provider), harness.repeats))
                    )
                    for tool_call_count in (1, 25)
                ),
            )


def build_model_call(tool_call_count: int, provider: str) -> ModelCall:
    messages: list[Message] = [UserMessage(TRIAGE.build_submission(0)["message"])]
    for index in range(tool_call_count):
        call = ToolCall(f"call_{index}", "tool0", f'{{"id": "{index}"}}')
        messages += [ModelReply(calls=(call,)), ToolResult(call.id, call.name, '{"plan": "pro", "status": "active"}')]
    tools = tuple(ToolDefinition(f"tool{index}", "Look up a customer's account.", ACCOUNT_ID) for index in range(4))
    return ModelCall(f"{provider}/general", Prompt("You answer general questions.", tuple(messages), tools), 4096, 60)


async def _measure_cpu_ms(call: ModelCall, repeats: int) -> list[float]:
    async def call_concurrently() -> None:
        for reply in await asyncio.gather(*(call_model(call) for _ in range(CONCURRENCY))):
            if reply.text != build_answer(0):
                raise WrongResultError(f"{call.model} answered “{reply.text}”.")

    await call_concurrently()
    costs = []
    for _ in range(repeats):
        start_time = time.process_time()
        for _ in range(ROUNDS):
            await call_concurrently()
        costs.append(1000 * (time.process_time() - start_time) / ROUNDS / CONCURRENCY)
    await close_clients()
    return costs
