# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "crewai==1.15.44",
#   "openai==2.54.0",
#   "aiohttp==3.14.5",
#   "uvloop==0.24.0",
# ]
# ///
"""CrewAI: a flow with a router. Agents keep per-run state, so each task builds its own on one LLM."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

import harness

# isort: split
from crewai import LLM, Agent, Memory
from crewai.events.event_listener import event_listener
from crewai.flow.flow import Flow, listen, router, start
from crewai.tools import tool
from pydantic import BaseModel


class Ticket(BaseModel):
    text: str = ""
    answer: str = ""


@tool("get_account")
def get_account(id: str) -> str:
    """Look up a customer's account."""
    return harness.get_account(id)


@tool("transfer_to_billing", result_as_answer=True)
def transfer_to_billing(reason: str) -> str:
    """Hand the ticket to billing."""
    return f"Handoff: {reason}"


@asynccontextmanager
async def create_solver(args: harness.Args) -> AsyncIterator[harness.Solve]:
    # The agent loop calls the model from threads; the default pool would cap the concurrency.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(512))
    llm = LLM(model=f"openai/{harness.MODEL}", base_url=args.base_url, max_retries=0)
    event_listener.formatter.verbose = False  # No console panels, as with Crew(verbose=False).
    logging.getLogger("crewai.llms.base_llm").setLevel(logging.ERROR)  # It warns on every call to a mock.

    async def run_agent(role: str, goal: str, text: str, **options: Any) -> str:
        agent = Agent(role=role, goal=goal, backstory="Customer support.", llm=llm, **options)
        return (await agent.kickoff_async(text)).raw

    class Triage(Flow[Ticket]):
        @start()
        async def classify(self) -> str:
            messages = [{"role": "system", "content": harness.ROUTER}, {"role": "user", "content": self.state.text}]
            return await llm.acall(messages)

        @router(classify)
        async def route(self, choice: str) -> str:
            return choice

        @router("technical")
        async def fix(self) -> str:
            tools = [get_account, transfer_to_billing]
            self.state.answer = await run_agent("technical", harness.TECHNICAL, self.state.text, tools=tools)
            return "billing" if self.state.answer.startswith("Handoff:") else "done"

        @listen("billing")
        async def bill(self) -> None:
            self.state.answer = await run_agent("billing", harness.BILLING, f"{self.state.text}\n{self.state.answer}")

        @listen("general")
        async def explain(self) -> None:
            self.state.answer = await run_agent("general", harness.GENERAL, self.state.text)

    async def solve_ticket(text: str) -> str:
        flow = Triage(suppress_flow_events=True, tracing=False, memory=memory)
        await flow.kickoff_async({"text": text})
        return flow.state.answer

    with tempfile.TemporaryDirectory() as directory:
        memory = Memory(storage=directory)  # Unused, but each flow would otherwise open its own.
        yield solve_ticket


if __name__ == "__main__":
    harness.main(create_solver, ["flow"])
