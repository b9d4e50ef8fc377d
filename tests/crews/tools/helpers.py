"""Helpers that build tools as applying a crew file does, and call them as the engine does."""

import asyncio
import json
import socket

from crews.config.crew_config import CrewConfig
from crews.config.schema.crew import CrewSpec
from crews.tools.arguments import prepare_arguments
from crews.tools.call import call_tool, close_tool_connections
from crews.tools.catalog import get_tools
from crews.tools.discovery import discover_tool_schemas

TOKEN = "tok/3f9a+Secret=="
SECRETS = {"TOKEN": TOKEN}
ATTRIBUTES = {"user": {"accountId": "acct-1"}}
BIND = {"account": "user.accountId"}


def build_tools(crew_directory="", **entry):
    spec = CrewSpec.model_validate({"crew": "shop", "agents": {"billing": {"handles": "All"}}, "tools": {"it": entry}})
    discovered = (
        {} if "http" in entry else {"it": discover_tool_schemas("it", spec.tools["it"], str(crew_directory), SECRETS)}
    )
    return get_tools(CrewConfig(spec, discovered, str(crew_directory)))


def build_http_tool(url, method="GET", headers=None, argument_names=(), **entry):
    entry.setdefault("parameters", {"properties": {name: {} for name in argument_names}})
    return build_tools(http={"url": url, "method": method, "headers": headers or {}}, **entry)["it"]


async def prepare_and_call(tool, secrets=SECRETS, **arguments):
    prepared_arguments = prepare_arguments(tool, json.dumps(arguments), ATTRIBUTES)
    return await call_tool(tool, prepared_arguments, secrets, "key-1" if tool.spec.is_write else None)


def run_and_close(coroutine):
    async def await_and_close():
        try:
            return await coroutine
        finally:
            await close_tool_connections()

    return asyncio.run(await_and_close())


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
