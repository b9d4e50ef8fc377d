# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "openai==3.77.0",
#   "aiohttp==3.14.5",
#   "uvloop==0.24.0",
# ]
# ///
"""The floors: a hand-written loop over bare aiohttp posts, or over the openai SDK."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import harness

Json = dict[str, Any]


def build_tool(name: str, description: str, argument: str) -> Json:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


ROUTE = [build_tool("route", "Pick an agent.", "agent")]
TOOLS = [
    build_tool("get_account", "Look up a customer's account.", "id"),
    build_tool("transfer_to_billing", "Hand the ticket to billing.", "reason"),
]


@asynccontextmanager
async def create_solver(args: harness.Args) -> AsyncIterator[harness.Solve]:
    sdk = args.mode == "openai"
    client = (
        harness.create_openai_client(args) if sdk else aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    )

    async def call_model(system: str, messages: list[Json], **extra: Any) -> Json:
        body = {"model": harness.MODEL, "messages": [{"role": "system", "content": system}, *messages], **extra}
        if sdk:
            return (await client.chat.completions.create(**body)).choices[0].message.to_dict()
        async with client.post(f"{args.base_url}/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]

    async def solve_ticket(text: str) -> str:
        messages: list[Json] = [{"role": "user", "content": text}]
        await call_model(harness.ROUTER, messages, tools=ROUTE)
        for run in (harness.get_account, lambda reason: reason):
            reply = await call_model(harness.TECHNICAL, messages, tools=TOOLS)
            call = reply["tool_calls"][0]
            result = run(**json.loads(call["function"]["arguments"]))
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        return (await call_model(harness.BILLING, messages))["content"]

    async with client:
        yield solve_ticket


if __name__ == "__main__":
    harness.main(create_solver, ["aiohttp", "openai"])
