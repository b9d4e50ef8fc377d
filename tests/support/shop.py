"""The mock service that tools call. It records each request for tests to assert on."""

import json
from dataclasses import dataclass

from aiohttp import web

from tests.support.loopback import LoopbackServer, pop_next_reply, resolve_scripted_reply


@dataclass
class RecordedRequest:
    method: str
    path: str
    headers: dict
    body: object


class Shop(LoopbackServer):
    def __init__(self, port=0):
        super().__init__(port)
        self.received = []
        self.scripts = {"GET": [{"plan": "pro", "seats": 5}], "POST": [{"refunded": True}]}

    def set_replies(self, **replies):
        """Set the reply or list of replies for each HTTP method: JSON, a `BlockedResponse` or a function."""
        self.scripts |= {
            name: list(script) if isinstance(script, list) else [script] for name, script in replies.items()
        }

    @property
    def writes(self):
        return [request for request in self.received if request.method != "GET"]

    async def handle(self, request):
        body = json.loads(await request.text() or "null")
        self.received.append(received := RecordedRequest(request.method, request.raw_path, request.headers, body))
        reply = await resolve_scripted_reply(pop_next_reply(self.scripts[request.method]), received)
        return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)
