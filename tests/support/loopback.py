"""HTTP servers on loopback, all served by one background thread."""

import asyncio
import socket
import threading
import time
from functools import cache

from aiohttp import web


@cache
def _get_event_loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="loopback", daemon=True).start()
    return loop


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, timeout=30, explain=lambda: ""):
    """Poll `condition` until its value is truthy, and return that. On `timeout`, fail with the text of `explain()`."""
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed = time.monotonic() - start_time
        assert elapsed < timeout, f"The condition was still false after {timeout} s. {explain()}"
        time.sleep(min(0.01 + elapsed / 20, 0.1))  # back off, since polling takes CPU from the awaited work
    return value


class BlockedResponse:
    """A scripted reply that blocks until `release` is called."""

    def __init__(self, reply):
        self.reply = reply
        self.waiter_count = 0
        self._released = asyncio.Event()

    def release(self):
        _get_event_loop().call_soon_threadsafe(self._released.set)

    async def wait(self):
        self.waiter_count += 1
        try:
            await self._released.wait()
        finally:
            self.waiter_count -= 1
        return self.reply


class LoopbackServer:
    """An HTTP server on loopback. Subclasses implement `handle(request)`."""

    def __init__(self, port=0):
        listener = socket.create_server(("127.0.0.1", port), backlog=2048)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        asyncio.run_coroutine_threadsafe(self._start(listener), _get_event_loop()).result()

    async def _start(self, listener):
        self._runner = web.ServerRunner(web.Server(self.handle, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), _get_event_loop()).result()


async def resolve_scripted_reply(reply, request):
    """Return the final value of `reply`, calling functions with `request` and awaiting each `BlockedResponse`."""
    while isinstance(reply, BlockedResponse) or callable(reply):
        reply = await reply.wait() if isinstance(reply, BlockedResponse) else reply(request)
    return reply


def pop_next_reply(replies):
    """Remove and return the first of `replies`. The last one is never removed, so it repeats."""
    return replies.pop(0) if len(replies) > 1 else replies[0]


def build_status_response(code, body=None, **headers):
    """Return a scripted reply that responds with the HTTP status `code`."""
    response_headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return lambda _: web.json_response(
        body or {"error": {"message": f"Status {code}."}}, status=code, headers=response_headers
    )
