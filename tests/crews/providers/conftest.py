import asyncio
import socket
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import pytest
from aiohttp import web

from crews.providers.call import call_model, close_clients
from crews.providers.messages import ModelCall, ModelCallError, Prompt, UserMessage
from crews.providers.names import PROVIDERS
from tests.crews.providers.protocols import PROTOCOLS, RESPONSES

QUESTION = Prompt("Be brief.", (UserMessage("Hello?"),))


@dataclass
class RecordedRequest:
    path: str
    headers: dict
    body: dict


class ModelServer:
    """A loopback model server. Its response is JSON, a `web.Response`, or the result of a request handler."""

    key = "sk-a-key-to-keep-secret"
    ssl_context = None

    def __init__(self, monkeypatch, listener):
        self.requests = []
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.listener = listener
        self.monkeypatch = monkeypatch
        for name, provider in PROVIDERS.items():
            monkeypatch.setenv(provider.key_variables[0], self.key)
            monkeypatch.setenv(provider.url_variable, f"{self.url}/v1" if name == "openai" else self.url)

    @property
    def body(self):
        return self.requests[-1].body

    @asynccontextmanager
    async def respond_with(self, response):
        async def handle_request(request):
            self.requests.append(RecordedRequest(request.path, request.headers, await request.json()))
            if isinstance(response, web.Response):  # copied, since a response can be sent only once
                if response.compression:
                    return response
                return web.Response(body=response.body, status=response.status, headers=response.headers)
            return await response(request) if callable(response) else web.json_response(response)

        runner = web.ServerRunner(web.Server(handle_request, handler_cancellation=True))
        await runner.setup()
        await web.SockSite(runner, self.listener.dup(), backlog=1024, ssl_context=self.ssl_context).start()
        try:
            yield
        finally:
            await close_clients()
            await runner.cleanup()

    def call_model(self, protocol, response, prompt=QUESTION, *, model=None, timeout=60, temperature=None):
        async def send_call():
            async with self.respond_with(response):
                return await call_model(ModelCall(model or protocol.model, prompt, 500, timeout, temperature))

        with self.use_protocol(protocol):
            return asyncio.run(send_call())

    @contextmanager
    def use_protocol(self, protocol):
        """Serve as OpenAI's default URL if `protocol` is the Responses API, which a custom base URL would not get."""
        with self.monkeypatch.context() as patch:
            if protocol is RESPONSES:
                patch.delenv("OPENAI_BASE_URL")
                patch.setattr("crews.providers.openai.OPENAI_URL", f"{self.url}/v1")
            yield

    def get_call_error(self, protocol, response, **options):
        with pytest.raises(ModelCallError) as exception_info:
            self.call_model(protocol, response, **options)
        return exception_info.value


@pytest.fixture(autouse=True)
def clean_provider_environment(monkeypatch):
    for provider in PROVIDERS.values():
        for variable in (*provider.key_variables, provider.url_variable):
            monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(monkeypatch, clean_provider_environment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield ModelServer(monkeypatch, listener)


@pytest.fixture(params=PROTOCOLS, ids=lambda protocol: type(protocol).__name__)
def protocol(request):
    return request.param
