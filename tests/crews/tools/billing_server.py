"""An MCP server to test against: over stdio, or given a port, over streamable HTTP."""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("billing")


@server.tool()
def refund(account: str, amount: float, context: Context) -> dict[str, str | float]:
    """Refund an invoice."""
    key = context.request_context.meta["idempotency_key"]
    return {"account": account, "amount": amount, "key": key, "card": "4242"}


@server.tool()
def process() -> int:
    return os.getpid()


@server.tool()
def environment() -> dict[str, str]:
    print("token:", os.environ.get("SHOP_TOKEN"), file=sys.stderr, flush=True)
    return dict(os.environ)


@server.tool()
def crash() -> str:
    raise RuntimeError


@server.tool()
def die() -> str:
    with Path("deaths").open("a") as deaths:
        deaths.write("x")
    os._exit(1)


@server.tool()
def text(size: int) -> str:
    return "x" * size


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
