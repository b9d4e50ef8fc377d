import asyncio
import socket
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from crews.providers.call import call_model
from crews.providers.messages import ModelCall, ModelCallError, Prompt, UserMessage
from crews.providers.names import PROVIDERS, get_provider_name
from tests.crews.providers.protocols import ANTHROPIC, CHAT, GOOGLE, RESPONSES

HELLO = Prompt("Be brief.", (UserMessage("Hello?"),))
KINDS_BY_STATUS = {
    307: "server_error",
    400: "rejected",
    401: "credentials",
    402: "credentials",
    403: "credentials",
    404: "credentials",
    408: "server_error",
    413: "rejected",
    429: "rate_limited",
    500: "server_error",
    503: "server_error",
    529: "server_error",
}
TOO_LONG_FOR_LLAMA_CPP = {
    "code": 400,
    "type": "exceed_context_size_error",
    "message": "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it",
}
TOO_LONG_FOR_GOOGLE = {
    "code": 400,
    "status": "INVALID_ARGUMENT",
    "message": "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
}
BAD_GOOGLE_KEY = {
    "code": 400,
    "message": "API key not valid. Please pass a valid API key.",
    "status": "INVALID_ARGUMENT",
    "details": [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}],
}
NO_ANTHROPIC_CREDIT = {
    "type": "invalid_request_error",
    "message": "Your credit balance is too low to access the Anthropic API.",
}


@pytest.mark.parametrize("status", KINDS_BY_STATUS)
def test_error_status_is_classified_without_a_retry_and_never_shows_the_key(server, protocol, status):
    body = protocol.build_error(status, f"Something\nabout {server.key}. " * 100)

    failure = server.get_call_error(protocol, web.json_response(body, status=status, headers={"Location": server.url}))

    assert failure.kind == KINDS_BY_STATUS[status]
    assert ["Hello?" in str(request.body) for request in server.requests] == [True] + [False] * (status in (403, 404))
    assert protocol.model in failure.message
    assert server.key[:8] not in failure.message
    assert failure.message.isprintable()
    assert len(failure.message) < 350


@pytest.mark.parametrize(
    ("protocol", "status", "error", "kind", "expected_text"),
    [
        (CHAT, 429, {"code": "insufficient_quota", "message": "Quota."}, "credentials", "credit"),
        (RESPONSES, 429, {"code": "insufficient_quota", "message": "Quota."}, "credentials", "credit"),
        (ANTHROPIC, 400, NO_ANTHROPIC_CREDIT, "credentials", "credit"),
        (GOOGLE, 400, BAD_GOOGLE_KEY, "credentials", "GOOGLE_API_KEY"),
        (CHAT, 400, {"code": "context_length_exceeded", "message": "Long."}, "rejected", "too long"),
        (RESPONSES, 400, {"code": "context_length_exceeded", "message": "Long."}, "rejected", "too long"),
        (CHAT, 400, TOO_LONG_FOR_LLAMA_CPP, "rejected", "too long"),
        (CHAT, 400, {"code": 400, "message": "This model's maximum context length is 4096."}, "rejected", "too long"),
        (ANTHROPIC, 400, {"type": "invalid_request_error", "message": "prompt is too long"}, "rejected", "too long"),
        (GOOGLE, 400, TOO_LONG_FOR_GOOGLE, "rejected", "too long"),
        (CHAT, 404, {"message": "No endpoints found that support image input"}, "rejected", "image input"),
        (CHAT, 429, {"message": "Request too large for gpt-4o on tokens per min (TPM)."}, "rejected", "too long"),
        (CHAT, 400, {"message": "Unknown field: tools."}, "rejected", "(Unknown field: tools)"),
    ],
)
def test_error_body_overrides_the_status_in_classification(server, protocol, status, error, kind, expected_text):
    failure = server.get_call_error(protocol, web.json_response({"error": error}, status=status))
    assert failure.kind == kind
    assert expected_text in failure.message
    assert failure.is_too_long == (expected_text == "too long")


@pytest.mark.parametrize("status", [403, 404])
def test_ambiguous_status_is_a_rejection_if_the_probe_succeeds(server, protocol, status):
    async def reject_original_prompt(_):
        if "Hello?" in str(server.body):
            return web.json_response(protocol.build_error(status, "Blocked."), status=status)
        return web.json_response(protocol.build_response("OK"))

    failure = server.get_call_error(protocol, reject_original_prompt)
    assert (failure.kind, "(Blocked)" in failure.message) == ("rejected", True)
    assert failure.usage.input_tokens == 100


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": "7"}, 7), ({"retry-after-ms": "1500"}, 1.5), ({"Retry-After": "soon"}, None), ({}, None)],
)
def test_retry_after_is_passed_on(server, protocol, headers, seconds):
    response = web.json_response(protocol.build_error(429, "Slow down."), status=429, headers=headers)
    assert server.get_call_error(protocol, response).retry_after == seconds


def test_retry_after_may_be_a_date(server, protocol):
    headers = {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}
    response = web.json_response(protocol.build_error(503, "Later."), status=503, headers=headers)
    assert 3000 < server.get_call_error(protocol, response).retry_after <= 3600


@pytest.mark.parametrize("content_type", ["application/json", "text/html"])
@pytest.mark.parametrize("body", [b"<html>Welcome</html>", b"", b"{}", b"[]", b"null", b"\xff\xfe", b'{"choices": 1}'])
def test_success_that_cannot_be_read_is_a_server_error(server, protocol, body, content_type):
    assert server.get_call_error(protocol, web.Response(body=body, content_type=content_type)).kind == "server_error"


def test_unencodable_text_is_rejected(server):
    assert server.get_call_error(CHAT, {}, prompt=Prompt("Be brief.", (UserMessage("\ud800"),))).kind == "rejected"


def test_refused_connection_is_unreachable(server, protocol, monkeypatch):
    with socket.socket() as closed_port_socket:
        closed_port_socket.bind(("127.0.0.1", 0))
        server.url = f"http://127.0.0.1:{closed_port_socket.getsockname()[1]}"
        monkeypatch.setenv(PROVIDERS[get_provider_name(protocol.model)].url_variable, server.url)
        assert server.get_call_error(protocol, {}).kind == "unreachable"


def test_connection_dropped_after_sending_may_have_been_billed(server, protocol):
    async def drop_connection(request):
        request.transport.abort()
        return web.Response()

    assert (server.get_call_error(protocol, drop_connection).kind, len(server.requests)) == ("timeout", 1)


def test_timeout_stops_an_endless_response(server, protocol):
    async def stream_forever(request):
        if len(server.requests) == 1:
            return web.json_response(protocol.build_response("Loaded."))
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b" ")
            await asyncio.sleep(0.01)

    async def send_two_calls():
        async with server.respond_with(stream_forever):
            await call_model(ModelCall(protocol.model, HELLO, 500, 60))
            await call_model(ModelCall(protocol.model, HELLO, 500, 0.1))

    with server.use_protocol(protocol), pytest.raises(ModelCallError, match=r"within 0\.1 s") as exception_info:
        asyncio.run(send_two_calls())
    assert exception_info.value.kind == "timeout"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_missing_key_is_named(provider):
    with pytest.raises(ModelCallError, match=f"set {provider.upper()}_API_KEY") as exception_info:
        asyncio.run(call_model(ModelCall(f"{provider}/any", HELLO, 500, 60)))
    assert exception_info.value.kind == "credentials"


@pytest.mark.parametrize(
    ("variable", "value"),
    [("OPENAI_API_KEY", "sk-“pasted”"), ("OPENAI_BASE_URL", "127.0.0.1/v1"), ("OPENAI_BASE_URL", "http://127.0.0.1:x")],
)
def test_malformed_variable_is_named(server, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    failure = server.get_call_error(CHAT, {})
    assert failure.kind == "credentials"
    assert variable in failure.message


def test_unknown_provider_is_a_credentials_error(server):
    assert server.get_call_error(CHAT, {}, model="acme/small").kind == "credentials"


def test_one_letter_key_is_not_redacted_from_the_error(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    assert (
        "max_tokens"
        in server.get_call_error(CHAT, web.json_response(CHAT.build_error(400, "Bad max_tokens"), status=400)).message
    )
