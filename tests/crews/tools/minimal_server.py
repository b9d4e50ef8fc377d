"""An MCP server over stdio in the protocol of 2025. With no SDK to import, it starts at once."""

import json
import os
import sys
import threading
import time
from pathlib import Path

# Each page's tools and next cursor, by cursor.
PAGES = {
    None: (["process", "wait_for", "flood", "echo"], ""),
    "": (["admin.users/list", "a.b", "a/b"], "last"),
    "last": (["1st"], None),
}


def build_result(method, params):
    if method == "initialize":
        server_info = {"name": "plain", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server_info}
    if method == "tools/list":
        names, cursor = PAGES[params.get("cursor")]
        schema = {"type": "object", "properties": {"name": {"type": "string"}}}
        return {"tools": [{"name": name, "inputSchema": schema} for name in names], "nextCursor": cursor}
    if method != "tools/call":
        return None
    while params["name"] == "flood":
        os.write(1, b"x" * 2**16)
    while params["name"] == "wait_for" and not Path(params["arguments"]["name"]).exists():
        time.sleep(0.02)
    return {"content": [{"type": "text", "text": str(os.getpid()) if params["name"] == "process" else params["name"]}]}


def send_response(message):
    result = build_result(message["method"], message.get("params") or {})
    outcome = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
    os.write(1, f"{json.dumps({'jsonrpc': '2.0', 'id': message['id'], **outcome})}\n".encode())


if __name__ == "__main__":
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("params", {}).get("name") == "echo":
            result = f'{{"content": [], "structuredContent": {line.strip()}}}'
            os.write(1, f'{{"jsonrpc": "2.0", "id": {json.dumps(message["id"])}, "result": {result}}}\n'.encode())
        elif "id" in message:
            threading.Thread(target=send_response, args=[message], daemon=True).start()
