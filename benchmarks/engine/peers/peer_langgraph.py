# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "langgraph==1.3.6",
#   "langchain-core==1.9.8",
#   "langchain-openai==1.8.11",
#   "langgraph-checkpoint==4.4.2",
#   "langgraph-checkpoint-postgres==3.3.1",
#   "langgraph-checkpoint-sqlite==3.2.0",
#   "openai==3.77.0",
#   "psycopg[binary]==3.3.11",
#   "psycopg-pool==3.3.4",
#   "aiohttp==3.14.5",
#   "uvloop==0.24.0",
# ]
# ///
"""LangGraph: one flat graph, compiled once. A "-sync" mode saves each step before the next starts."""

import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Literal

import harness

# isort: split
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel


class Route(BaseModel):
    """Pick an agent."""

    agent: Literal["billing", "technical", "general"]


@tool
async def get_account(id: str) -> str:
    """Look up a customer's account."""
    return harness.get_account(id)


@tool
async def transfer_to_billing(reason: str) -> str:
    """Hand the ticket to billing."""
    return reason


async def create_checkpointer(args: harness.Args, stack: AsyncExitStack) -> Any:
    if args.mode.startswith("postgres"):
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg.rows import dict_row
        from psycopg_pool import AsyncConnectionPool

        options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        pool = AsyncConnectionPool(args.database_url, min_size=20, timeout=300, kwargs=options, open=False)
        saver = AsyncPostgresSaver(await stack.enter_async_context(pool))
        await saver.setup()
        return saver
    if args.mode.startswith("sqlite"):
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        directory = stack.enter_context(tempfile.TemporaryDirectory())
        return await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(f"{directory}/checkpoints.db"))
    return None


def build_graph(llm: ChatOpenAI) -> StateGraph:
    tools = [get_account, transfer_to_billing]
    chooser = llm.bind_tools([Route], tool_choice="required")

    async def router(state: MessagesState) -> Command[Literal["billing", "technical", "general"]]:
        reply = await chooser.ainvoke([SystemMessage(harness.ROUTER), *state["messages"]])
        return Command(goto=Route(**reply.tool_calls[0]["args"]).agent)

    def build_agent(model: Any, prompt: str) -> Any:
        async def call_model(state: MessagesState) -> MessagesState:
            return {"messages": [await model.ainvoke([SystemMessage(prompt), *state["messages"]])]}

        return call_model

    async def route_after_technical(state: MessagesState) -> str:
        return "tools" if state["messages"][-1].tool_calls else END

    async def route_after_tools(state: MessagesState) -> str:
        return "billing" if state["messages"][-1].name == "transfer_to_billing" else "technical"

    graph = StateGraph(MessagesState)
    graph.add_node("router", router)
    graph.add_node("technical", build_agent(llm.bind_tools(tools), harness.TECHNICAL))
    graph.add_node("billing", build_agent(llm, harness.BILLING))
    graph.add_node("general", build_agent(llm, harness.GENERAL))
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "router")
    graph.add_conditional_edges("technical", route_after_technical, ["tools", END])
    graph.add_conditional_edges("tools", route_after_tools, ["billing", "technical"])
    return graph


@asynccontextmanager
async def create_solver(args: harness.Args) -> AsyncIterator[harness.Solve]:
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(harness.create_http_client())
        llm = ChatOpenAI(model=harness.MODEL, base_url=args.base_url, http_async_client=http, max_retries=0)
        graph = build_graph(llm).compile(checkpointer=await create_checkpointer(args, stack))
        durability = "sync" if args.mode.endswith("-sync") else None

        async def solve_ticket(text: str) -> str:
            config = {"configurable": {"thread_id": uuid.uuid4().hex}}
            state = await graph.ainvoke({"messages": [("user", text)]}, config, durability=durability)
            return state["messages"][-1].content

        yield solve_ticket


if __name__ == "__main__":
    harness.main(create_solver, ["bare", "postgres", "postgres-sync", "sqlite", "sqlite-sync"])
