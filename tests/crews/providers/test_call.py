import asyncio
import json
import re
import subprocess
import sys

import pytest
from aiohttp import web

from crews.providers.call import call_model
from crews.providers.messages import (
    File,
    ModelCall,
    ModelReply,
    Prompt,
    ToolCall,
    ToolDefinition,
    ToolResult,
    Usage,
    UserMessage,
)
from tests.crews.providers.protocols import ANTHROPIC, CHAT, GOOGLE, RESPONSES

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
HELLO = (UserMessage("Hello?"),)
WITH_TOOL = Prompt("Be brief.", HELLO, (ToolDefinition("get_account", "Look up an account.", SCHEMA),))


def test_call_returns_text_and_usage_in_one_request(server, protocol):
    reply = server.call_model(protocol, protocol.build_response("Hi."))

    assert reply == ModelReply("Hi.", usage=Usage(input_tokens=100, output_tokens=20, cache_read_tokens=60))
    [request] = server.requests
    assert request.path == protocol.path
    assert any(server.key in value for value in request.headers.values())
    assert list(protocol.iter_transcript(request.body)) == [("system", "Be brief."), ("user", "Hello?")]
    assert protocol.get_settings(request.body) == (500, None)


@pytest.mark.parametrize(
    ("protocol", "model"),
    [
        (CHAT, "openai/small"),
        (RESPONSES, "openai/gpt-4.1"),
        (ANTHROPIC, "anthropic/claude-haiku-4-5"),
        (GOOGLE, "google/gemini-3.1-flash-lite"),
    ],
)
def test_temperature_of_zero_is_sent(server, protocol, model):
    server.call_model(protocol, protocol.build_response("Hi."), model=model, temperature=0)
    assert protocol.get_settings(server.body) == (500, 0)


def test_openai_is_asked_to_store_nothing(server):
    server.call_model(RESPONSES, RESPONSES.build_response("Hi."))
    assert server.body["store"] is False


def test_tool_definitions_are_sent_and_tool_calls_are_parsed(server, protocol):
    reply = server.call_model(protocol, protocol.build_response(calls=[("c1", "get_account", {"id": "7"})]), WITH_TOOL)

    assert protocol.get_tool_schemas(server.body)["get_account"]["properties"] == SCHEMA["properties"]
    assert [(call.id, call.name, call.arguments) for call in reply.calls] == [("c1", "get_account", '{"id": "7"}')]


def test_tool_schema_is_sent_in_a_portable_form(server, protocol):
    branches = [SCHEMA, {"properties": {"tags": {"type": "array"}}, "required": ["tags"]}]
    tool = ToolDefinition(
        "note", "Note.", {"type": "object", "properties": {"data": {"type": "object"}}, "oneOf": branches}
    )
    server.call_model(protocol, protocol.build_response("Hi."), Prompt("Be brief.", HELLO, (tool,)))

    sent_schema = protocol.get_tool_schemas(server.body)["note"]
    assert not {"oneOf", "anyOf", "required"} & sent_schema.keys()
    assert sent_schema["properties"].keys() == {"data", "id", "tags"}
    assert sent_schema["properties"]["data"]["additionalProperties"] is True
    assert "items" in sent_schema["properties"]["tags"]


def test_changed_tool_schema_is_not_served_from_the_cache(server, protocol):
    async def send_each_schema():
        async with server.respond_with(protocol.build_response("Hi.")):
            for field in ("id", "email", "id"):
                tool = ToolDefinition("find", "Find.", {"type": "object", "properties": {field: {"type": "string"}}})
                await call_model(ModelCall(protocol.model, Prompt("Be brief.", HELLO, (tool,)), 500, 60))

    with server.use_protocol(protocol):
        asyncio.run(send_each_schema())
    sent_schema = [list(protocol.get_tool_schemas(request.body)["find"]["properties"]) for request in server.requests]
    assert sent_schema == [["id"], ["email"], ["id"]]


def test_each_call_sends_its_own_system_prompt_tools_and_token_limit(server, protocol):
    cases = [("Be brief.", ["find", "refund"], 500), ("Be kind.", ["find", "refund"], 500), ("Be kind.", ["find"], 200)]

    async def send_each_call():
        async with server.respond_with(protocol.build_response("Hi.")):
            for system, tool_names, token_limit in cases:
                tools = tuple(ToolDefinition(name, "A tool.", SCHEMA) for name in tool_names)
                await call_model(ModelCall(protocol.model, Prompt(system, HELLO, tools), token_limit, 60))

    with server.use_protocol(protocol):
        asyncio.run(send_each_call())
    for request, (system, tool_names, token_limit) in zip(server.requests, cases, strict=True):
        assert list(protocol.iter_transcript(request.body)) == [("system", system), ("user", "Hello?")]
        assert list(protocol.get_tool_schemas(request.body)) == tool_names
        assert protocol.get_settings(request.body) == (token_limit, None)


def test_anthropic_receives_an_attachment_as_base64(server):
    prompt = Prompt("Be brief.", (UserMessage("What is this?", File("image/png", b"\x89PNG\n")),))
    server.call_model(ANTHROPIC, ANTHROPIC.build_response("Hi."), prompt)
    source = server.body["messages"][0]["content"][1]["source"]
    assert source == {"type": "base64", "media_type": "image/png", "data": "iVBORwo="}


def test_reply_schema_is_asked_for_natively(server, protocol):
    reply = server.call_model(
        protocol, protocol.build_response('{"id": "7"}'), Prompt("Be brief.", HELLO, reply_schema=SCHEMA)
    )

    assert protocol.get_output_schema(server.body)["properties"] == SCHEMA["properties"]
    assert reply.text == '{"id": "7"}'


def test_model_without_native_json_gets_the_schema_in_its_prompt(server):
    prompt = Prompt("Be brief.", HELLO, reply_schema=SCHEMA)
    server.call_model(ANTHROPIC, ANTHROPIC.build_response("{}"), prompt, model="anthropic/claude-of-a-gateway")
    assert '"required": ["id"]' in server.body["system"][-1]["text"]


def test_anthropic_is_asked_to_cache_the_prefix_and_its_writes_are_counted(server):
    body = ANTHROPIC.build_response("Hi.")
    body["usage"]["cache_creation_input_tokens"] = 900

    reply = server.call_model(ANTHROPIC, body, WITH_TOOL)

    assert server.body["system"][-1]["cache_control"] == {"type": "ephemeral", "ttl": "5m"}
    assert reply.usage == Usage(1000, 20, cache_read_tokens=60, cache_write_tokens=900)


def test_openai_is_asked_to_cache_the_prefix(server):
    server.call_model(RESPONSES, RESPONSES.build_response("Hi."))
    assert "prompt_cache_breakpoint" in server.body["input"][0]["content"][-1]


@pytest.mark.parametrize("protocol", [ANTHROPIC, RESPONSES])
def test_conversation_is_cached_at_the_end_of_this_prompt_and_of_the_previous_one(server, protocol):
    turns = [
        (
            ModelReply(calls=(ToolCall(call_id, "get_account", "{}"),)),
            ToolResult(call_id, "get_account", f"Page{call_id}"),
        )
        for call_id in "123"
    ]
    messages = (*HELLO, *(message for turn in turns for message in turn))
    server.call_model(protocol, protocol.build_response("Hi."), Prompt("Be brief.", messages, WITH_TOOL.tools))

    sent = json.dumps(server.body.get("messages") or server.body["input"])
    markers = re.findall(r"Page\d|cache_", sent[sent.index("Hello?") :])
    assert markers == ["Page1", "Page2", "cache_", "Page3", "cache_"]
    assert [entry[0] for entry in protocol.iter_transcript(server.body)].count("user") == 1
    assert "cache_control" not in server.body
    assert server.body.get("prompt_cache_options", {}).get("mode") != "implicit"


def test_local_server_needs_no_key(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert server.call_model(CHAT, CHAT.build_response("Hi.")).text == "Hi."
    assert server.body["model"] == "acme/small-1"


@pytest.mark.parametrize("path", ["", "/", "/api/v1", "/api/v1/"])
def test_base_url_may_have_any_path(server, monkeypatch, path):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + path)
    server.call_model(CHAT, CHAT.build_response("Hi."))
    assert server.requests[0].path == path.rstrip("/") + "/chat/completions"


def test_compressed_reply_is_read(server, protocol):
    response = web.json_response(protocol.build_response("Hi."))
    response.enable_compression(web.ContentCoding.gzip)
    assert server.call_model(protocol, response).text == "Hi."


def test_call_goes_through_the_environments_proxy(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://models.invalid/v1")
    server.call_model(CHAT, CHAT.build_response("Hi."))
    assert server.requests[0].headers["Host"] == "models.invalid"


def test_many_first_calls_run_concurrently(server):
    async def send_concurrent_calls(call_count):
        barrier = asyncio.Barrier(call_count)

        async def handle_request(_):
            await barrier.wait()
            return web.json_response(CHAT.build_response("Hi."))

        async with server.respond_with(handle_request):
            return await asyncio.gather(*(call_model(ModelCall(CHAT.model, WITH_TOOL, 500, 60)) for _ in range(250)))

    assert [reply.text for reply in asyncio.run(send_concurrent_calls(250))] == ["Hi."] * 250


def test_cancelling_one_first_call_leaves_the_others_running(server):
    async def cancel_first_call():
        async with server.respond_with(CHAT.build_response("Hi.")):
            calls = [asyncio.create_task(call_model(ModelCall(CHAT.model, WITH_TOOL, 500, 60))) for _ in range(2)]
            await asyncio.sleep(0)
            calls[0].cancel()
            return await asyncio.gather(*calls, return_exceptions=True)

    cancelled, reply = asyncio.run(cancel_first_call())
    assert isinstance(cancelled, asyncio.CancelledError)
    assert reply.text == "Hi."


def test_cancelling_a_call_closes_its_connection(server, protocol):
    async def cancel_in_flight():
        request_received = asyncio.Event()
        disconnected = asyncio.Event()

        async def block_forever(_):
            request_received.set()
            try:
                await asyncio.Future()
            finally:
                disconnected.set()

        async with server.respond_with(block_forever), asyncio.timeout(60):
            call = asyncio.create_task(call_model(ModelCall(protocol.model, WITH_TOOL, 500, 60)))
            await request_received.wait()
            call.cancel()
            await disconnected.wait()
            return call.cancelled()

    with server.use_protocol(protocol):
        assert asyncio.run(cancel_in_flight())


def test_importing_loads_no_provider_library():
    program = "import sys, crews.providers.call, crews.providers.names, crews.providers.prices; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"aiohttp", "anthropic", "django", "genai_prices", "google.genai", "openai", "pydantic"} & set(
        module_names
    )
