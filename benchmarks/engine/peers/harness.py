"""What the peers share. Import it before any framework: it switches their telemetry off.

A peer reads a task count and a concurrency from each line of standard input, and prints `done` after each batch.
"""

import argparse
import asyncio
import gc
import json
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import uvloop

os.environ.update(
    ANONYMIZED_TELEMETRY="false",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OPENAI_API_KEY="mock",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
)

Args = argparse.Namespace
Solve = Callable[[str], Awaitable[str]]

MODEL = "gpt-4o-mini"
ROUTER = "You route each message to one agent: billing, technical or general."
TECHNICAL = "You fix technical problems. Look up the account first. Hand payment problems to billing."
BILLING = "You resolve billing problems."
GENERAL = "You answer general questions."
LOOKUPS: list[str] = []


def get_account(id: str) -> str:
    """Look up a customer's account."""
    LOOKUPS.append(id)
    return json.dumps({"id": id, "plan": "pro", "status": "card_expired"})


def create_http_client() -> Any:
    """The faster of the OpenAI SDK's two transports."""
    import openai

    return openai.DefaultAioHttpClient()


def create_openai_client(args: Args) -> Any:
    import openai

    return openai.AsyncOpenAI(base_url=args.base_url, http_client=create_http_client(), max_retries=0)


async def run_batch(solve_ticket: Solve, task_count: int, concurrency: int) -> None:
    """Run the tasks, and fail unless each ran the tool once and gave its own answer."""
    semaphore = asyncio.Semaphore(concurrency)

    async def run_task(ticket: int) -> None:
        async with semaphore:
            answer = await solve_ticket(f"I get an error when I try to pay my invoice (ticket {ticket})")
        assert answer == f"Please update your card and pay again (ticket {ticket}).", answer

    LOOKUPS.clear()
    await asyncio.gather(*map(run_task, range(task_count)))
    assert sorted(map(int, LOOKUPS)) == list(range(task_count)), "each task must run the tool once"


def main(create_solver: Callable[[Args], AbstractAsyncContextManager[Solve]], modes: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("mode", choices=modes)
    parser.add_argument("base_url")
    parser.add_argument("database_url", nargs="?")
    args = parser.parse_args()
    os.environ["OPENAI_BASE_URL"] = os.environ["OPENAI_API_BASE"] = args.base_url

    async def serve_batches() -> None:
        async with create_solver(args) as solve_ticket:
            await run_batch(solve_ticket, 32, 16)
            gc.collect()  # as Crewboard tunes its own collector
            gc.freeze()
            gc.set_threshold(50_000, 20, 100)
            print("done", flush=True)
            while line := await asyncio.to_thread(sys.stdin.readline):
                await run_batch(solve_ticket, *map(int, line.split()))
                print("done", flush=True)

    uvloop.run(serve_batches())
