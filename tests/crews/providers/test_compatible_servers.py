"""Servers at `OPENAI_BASE_URL`: which API they get, and how they deviate from OpenAI's."""

import asyncio
import json
import re

import pytest
from aiohttp import web

from crews.providers.call import call_model
from crews.providers.messages import ModelCall, ModelReply, Prompt, ToolCall, ToolDefinition, ToolResult, UserMessage
from tests.crews.providers.protocols import CHAT, RESPONSES
from tests.crews.providers.test_streaming import call_with_callback, stream_deltas

PROMPT = Prompt(
    "Be brief.", (UserMessage("Hello?"),), (ToolDefinition("find", "Find.", {"type": "object", "properties": {}}),)
)
FIRST, SECOND = '{"id": 1}', '{"id": 2}'
ONE_CALL, TWO_CALLS = [("find", {"id": 1})], [("find", {"id": 1}), ("find", {"id": 2})]
# Each delta is (index, id, name, arguments).
STREAMS = {
    "same_index": ([(0, "a", "find", FIRST), (0, "b", "find", SECOND)], TWO_CALLS),
    "same_index_in_fragments": (
        [(0, "a", "find", ""), (0, None, None, FIRST), (0, "b", "find", ""), (0, None, None, SECOND)],
        TWO_CALLS,
    ),
    "no_index": ([(None, "a", "find", FIRST), (None, "b", "find", '{"id"'), (None, None, None, ": 2}")], TWO_CALLS),
    "no_index_or_id": ([(None, "", "find", FIRST), (None, "", "find", SECOND)], TWO_CALLS),
    "same_id": ([(0, "a", "find", FIRST), (1, "a", "find", SECOND)], TWO_CALLS),
    "interleaved": (
        [(0, "a", "find", ""), (1, "b", "find", ""), (0, None, None, FIRST), (1, None, None, SECOND)],
        TWO_CALLS,
    ),
    "arguments_at_another_index": ([(0, "a", "find", FIRST), (0, "b", "find", ""), (1, None, None, SECOND)], TWO_CALLS),
    "repeated_name": ([(0, "a", "find", '{"id"'), (0, "a", "find", ": 1}")], ONE_CALL),
    "name_in_fragments": ([(0, "a", "fi", ""), (0, None, "nd", FIRST)], ONE_CALL),
    "name_last": ([(0, "a", None, FIRST), (0, None, "find", None)], ONE_CALL),
    "new_id_in_each_delta": ([(0, "a", "find", ""), (0, "b", None, '{"id"'), (0, "c", "find", ": 1}")], ONE_CALL),
    "repeated_call": ([(0, "a", "find", FIRST), (1, "a", "find", '{"id":1}')], ONE_CALL),
    "repeated_arguments": ([(0, "a", "find", '{"id"'), (0, None, None, ": 1}"), (0, None, None, FIRST)], ONE_CALL),
    "cumulative_arguments": ([(0, "a", "find", '{"id"'), (0, None, None, FIRST)], ONE_CALL),
    "empty_object_first": ([(0, "a", "find", "{}"), (0, None, None, '{"id"'), (0, None, None, ": 1}")], ONE_CALL),
    "object_arguments": ([(0, "a", "find", {"id": 1})], ONE_CALL),
    "nested_object": (
        [(0, "a", "find", '{"id":'), (0, None, None, FIRST), (0, None, None, "}")],
        [("find", {"id": {"id": 1}})],
    ),
    "identical_calls": ([(0, "a", "find", FIRST), (1, "b", "find", FIRST)], ONE_CALL * 2),
}


def list_calls(reply):
    assert len({call.id for call in reply.calls}) == len(reply.calls)
    return [(call.name, json.loads(call.arguments)) for call in reply.calls]


@pytest.mark.parametrize(("deltas", "expected"), STREAMS.values(), ids=STREAMS)
def test_streamed_calls_are_assembled_however_they_are_numbered(server, deltas, expected):
    calls = [
        {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
        for index, call_id, name, arguments in deltas
    ]
    reply = call_with_callback(server, CHAT, stream_deltas([{"tool_calls": [call]} for call in calls]), print)
    assert list_calls(reply) == expected


def test_usage_in_every_chunk_counts_once_and_the_last_chunk_needs_no_delta(server):
    usage = {"prompt_tokens": 100, "completion_tokens": 2, "total_tokens": 102}
    response = stream_deltas([{"content": "H"}, {"content": "i"}], has_last_delta=False, usage=usage)
    reply = call_with_callback(server, CHAT, response, lambda _: None)
    assert (reply.text, reply.usage.input_tokens, reply.usage.output_tokens) == ("Hi", 100, 2)


@pytest.mark.parametrize(
    "message",
    [
        {"tool_calls": [{"function": {"name": "find", "arguments": {"id": 1}}}]},
        {"tool_calls": [{"id": 7, "function": {"name": "find", "arguments": json.dumps(FIRST)}}]},
        {"tool_calls": [{"id": "a", "function": {"name": "functions.find", "arguments": FIRST}}]},
        {"tool_calls": [{"id": "a", "function": {"name": "find<|channel|>commentary", "arguments": FIRST}}]},
        {"role": "assistant", "function_call": {"name": "find", "arguments": FIRST}},
    ],
)
def test_call_in_another_shape_is_read_streamed_or_not(server, message):
    body = CHAT.build_response()
    body["choices"][0]["message"] = message
    assert list_calls(server.call_model(CHAT, body, PROMPT)) == ONE_CALL
    assert list_calls(call_with_callback(server, CHAT, stream_deltas([message]), print)) == ONE_CALL


def test_error_in_a_200_response_is_classified_by_its_code(server):
    assert server.get_call_error(CHAT, {"error": {"code": 429, "message": "Slow down."}}).kind == "rate_limited"


def test_mistral_gets_call_ids_of_nine_letters_or_digits(server):
    turn = (ModelReply(calls=(ToolCall("toolu_01-abc", "find", "{}"),)), ToolResult("toolu_01-abc", "find", "Found."))
    server.call_model(
        CHAT,
        CHAT.build_response("Hi."),
        Prompt("Be brief.", (UserMessage("Hello?"), *turn)),
        model="openai/devstral-small",
    )
    call, result = list(CHAT.iter_transcript(server.body))[2:]
    assert re.fullmatch(r"[A-Za-z0-9]{9}", call[1])
    assert result[1] == call[1]


def call_twice(server, model, responses):
    """Call `model` twice on a server that gives `responses` by path, and return the paths that it received."""

    async def respond(request):
        status, body = responses.get(request.path, (404, {"detail": "Not Found"}))
        return web.json_response(body, status=status)

    async def send_calls():
        async with server.respond_with(respond):
            return [(await call_model(ModelCall(model, PROMPT, 500, 60))).text for _ in range(2)]

    assert asyncio.run(send_calls()) == ["Hi.", "Hi."]
    return [request.path for request in server.requests]


BOTH_APIS = {protocol.path: (200, protocol.build_response("Hi.")) for protocol in (CHAT, RESPONSES)}


@pytest.mark.parametrize(
    ("model", "protocol"),
    [
        ("openai/gpt-6-astra", RESPONSES),
        ("openai/gpt-6-luna", RESPONSES),
        ("openai/azure/gpt-5.4", RESPONSES),
        ("openai/gpt-oss-120b", CHAT),
        ("openai/qwen3", CHAT),
    ],
)
def test_gateway_gets_the_api_that_the_model_needs(server, model, protocol):
    assert call_twice(server, model, BOTH_APIS) == [protocol.path] * 2
    assert server.body["model"] == model.removeprefix("openai/")
    assert ("reasoning.encrypted_content" in server.body.get("include", ())) == (protocol is RESPONSES)


@pytest.mark.parametrize("status", [404, 200])
def test_gateway_without_the_responses_api_gets_chat_completions_from_then_on(server, status):
    paths = call_twice(server, "openai/gpt-6-luna", BOTH_APIS | {RESPONSES.path: (status, {"error": "No endpoint."})})
    assert paths == [RESPONSES.path, CHAT.path, CHAT.path]
    assert (server.body["max_completion_tokens"], server.body["reasoning_effort"]) == (500, "none")
    assert "max_tokens" not in server.body
    assert "prompt_cache" not in str(server.body)


@pytest.mark.parametrize(
    "message",
    [
        "Function tools with reasoning_effort are not supported in /v1/chat/completions. Please use /v1/responses.",
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    ],
)
def test_alias_of_a_reasoning_model_gets_the_responses_api_from_then_on(server, message):
    paths = call_twice(server, "openai/support", BOTH_APIS | {CHAT.path: (400, CHAT.build_error(400, message))})
    assert paths == [CHAT.path, RESPONSES.path, RESPONSES.path]


def build_response_with_usage(token_count):
    body = CHAT.build_response("Hi.")
    body["usage"] = {"prompt_tokens": token_count, "completion_tokens": 20, "total_tokens": token_count + 20}
    return body


@pytest.mark.parametrize("text", ["The refund is late. " * 900, "退款还没有到账。" * 1500], ids=["english", "chinese"])
def test_input_far_below_the_prompts_size_is_an_overflow_that_was_billed(server, text):
    failure = server.get_call_error(
        CHAT, build_response_with_usage(2050), prompt=Prompt("Be brief.", (UserMessage(text),))
    )
    assert (failure.kind, failure.is_too_long, failure.usage.input_tokens) == ("rejected", True, 2050)


@pytest.mark.parametrize(
    ("text", "token_count"),
    [("internationalization " * 2000, 2010), (f"{'-' * 64}\n{' ' * 64}" * 500, 1000), ("word " * 5000, 0)],
    ids=["long_words", "padding", "no_usage"],
)
def test_text_with_few_tokens_for_its_length_is_no_overflow(server, text, token_count):
    assert (
        server.call_model(CHAT, build_response_with_usage(token_count), Prompt("Be brief.", (UserMessage(text),))).text
        == "Hi."
    )
