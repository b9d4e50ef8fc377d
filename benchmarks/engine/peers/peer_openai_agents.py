# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "openai-agents==0.30.0",
#   "openai==3.77.0",
#   "aiohttp==3.14.5",
#   "uvloop==0.24.0",
# ]
# ///
"""OpenAI Agents SDK: handoffs in chat-completions mode. Nothing is saved."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import harness

# isort: split
from agents import Agent, OpenAIChatCompletionsModel, RunContextWrapper, Runner, function_tool, handoff
from pydantic import BaseModel


class Reason(BaseModel):
    reason: str


@function_tool
async def get_account(id: str) -> str:
    """Look up a customer's account."""
    return harness.get_account(id)


async def on_handoff(context: RunContextWrapper[None], reason: Reason) -> None:
    """The SDK asks for a callback when a handoff carries data."""


@asynccontextmanager
async def create_solver(args: harness.Args) -> AsyncIterator[harness.Solve]:
    async with harness.create_openai_client(args) as client:
        model = OpenAIChatCompletionsModel(harness.MODEL, client)
        billing = Agent("billing", instructions=harness.BILLING, model=model)
        general = Agent("general", instructions=harness.GENERAL, model=model)
        to_billing = handoff(billing, on_handoff=on_handoff, input_type=Reason)
        technical = Agent(
            "technical", instructions=harness.TECHNICAL, model=model, tools=[get_account], handoffs=[to_billing]
        )
        handoffs = [handoff(agent) for agent in (billing, technical, general)]
        router = Agent("router", instructions=harness.ROUTER, model=model, handoffs=handoffs)

        async def solve_ticket(text: str) -> str:
            return (await Runner.run(router, text)).final_output

        yield solve_ticket


if __name__ == "__main__":
    harness.main(create_solver, ["bare"])
