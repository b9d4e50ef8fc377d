# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "pydantic-ai-slim[openai,dbos]==2.85.0",
#   "dbos==3.9.0",
#   "openai==3.77.0",
#   "aiohttp==3.14.5",
#   "uvloop==0.24.0",
# ]
# ///
"""Pydantic AI: programmatic handoff, bare or as one DBOS workflow per task."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

import harness

# isort: split
from pydantic import BaseModel
from pydantic_ai import Agent, ToolOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


class Route(BaseModel):
    """Pick an agent."""

    agent: Literal["billing", "technical", "general"]


class Handoff(BaseModel):
    """Hand the ticket to billing."""

    reason: str


async def get_account(id: str) -> str:
    """Look up a customer's account."""
    return harness.get_account(id)


@asynccontextmanager
async def create_solver(args: harness.Args) -> AsyncIterator[harness.Solve]:
    durable = args.mode == "dbos-postgres"
    if durable:
        from dbos import DBOS
        from pydantic_ai.durable_exec.dbos import DBOSDurability

        DBOS(config={"name": "bench", "system_database_url": args.database_url, "log_level": "ERROR"})

    async with harness.create_openai_client(args) as client:
        model = OpenAIChatModel(harness.MODEL, provider=OpenAIProvider(openai_client=client))

        def build_agent(name: str, prompt: str, **options: Any) -> Agent[None, Any]:
            capabilities = [DBOSDurability()] if durable else []
            return Agent(model, name=name, instructions=prompt, capabilities=capabilities, **options)

        router = build_agent("router", harness.ROUTER, output_type=ToolOutput(Route, name="route"))
        lookup = DBOS.step()(get_account) if durable else get_account
        handoff = ToolOutput(Handoff, name="transfer_to_billing")
        team = {
            "billing": build_agent("billing", harness.BILLING),
            "general": build_agent("general", harness.GENERAL),
            "technical": build_agent("technical", harness.TECHNICAL, tools=[lookup], output_type=[str, handoff]),
        }

        async def solve_ticket(text: str) -> str:
            route = await router.run(text)
            result = await team[route.output.agent].run(text)
            if isinstance(result.output, Handoff):
                result = await team["billing"].run(message_history=result.all_messages())
            return result.output

        if not durable:
            yield solve_ticket
            return
        workflow = DBOS.workflow()(solve_ticket)
        DBOS.launch()
        try:
            yield workflow
        finally:
            DBOS.destroy()


if __name__ == "__main__":
    harness.main(create_solver, ["bare", "dbos-postgres"])
