import socket
import subprocess
import time
from types import SimpleNamespace

import pytest
from aiohttp import web

from crews.tools.call import close_tool_connections
from tests.crews.tools.helpers import prepare_and_call, run_and_close


class HttpService:
    """A loopback service that records what it receives."""

    def __init__(self, listener):
        self.listener = listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.requests = []

    def call_tool(self, tool, response, **arguments):
        return self.serve_during(response, prepare_and_call(tool, **arguments))

    def serve_during(self, response, coroutine):
        """Run `coroutine` while serving `response`, which is JSON, a `web.Response` or a request handler."""

        async def handle_request(request):
            self.requests.append(
                SimpleNamespace(
                    method=request.method, path=request.raw_path, headers=request.headers, body=await request.text()
                )
            )
            if isinstance(response, web.StreamResponse):
                return response
            return await response(request) if callable(response) else web.json_response(response)

        async def run_with_server():
            runner = web.ServerRunner(web.Server(handle_request, handler_cancellation=True))
            await runner.setup()
            await web.SockSite(runner, self.listener.dup(), backlog=512).start()
            try:
                return await coroutine
            finally:
                await close_tool_connections()
                await runner.cleanup()

        return run_and_close(run_with_server())


@pytest.fixture
def service():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield HttpService(listener)


@pytest.fixture
def start_server():
    """Return a function that starts a command, waits until it listens, and kills it when the test ends."""
    processes = []

    def start_process(command, port, **options):
        process = subprocess.Popen(command, **options)
        processes.append(process)
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return process
            time.sleep(0.05)
        pytest.fail(f"{command} exited with {process.returncode}")

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
