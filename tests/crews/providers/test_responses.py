import json

import pytest
from aiohttp import web

from crews.providers.messages import ModelReply, Prompt, ToolCall, ToolResult, UserMessage
from tests.crews.providers.protocols import ANTHROPIC, CHAT, GOOGLE, RESPONSES


@pytest.mark.parametrize("text", ["", "Half an ans"])
@pytest.mark.parametrize("finish_reason", ["complete", "cut", "refused"])
def test_reply_has_its_finish_reason_and_usage(server, protocol, finish_reason, text):
    reply = server.call_model(protocol, protocol.build_response(text, finish_reason=finish_reason))
    assert (reply.text, reply.finish_reason, reply.usage.output_tokens) == (text, finish_reason, 20)


def test_refusal_in_a_field_of_its_own_is_a_refusal(server):
    chat = CHAT.build_response()
    response = RESPONSES.build_response("…")
    chat["choices"][0]["message"]["refusal"] = "I can't help."
    response["output"][0]["content"] = [{"type": "refusal", "refusal": "I can't help."}]

    assert (
        server.call_model(CHAT, chat).finish_reason == server.call_model(RESPONSES, response).finish_reason == "refused"
    )


def test_prompt_that_google_blocks_is_a_refusal(server):
    assert server.call_model(GOOGLE, {"promptFeedback": {"blockReason": "SAFETY"}}).finish_reason == "refused"


def test_malformed_gemini_call_is_truncated(server):
    assert (
        server.call_model(GOOGLE, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}).finish_reason == "cut"
    )


@pytest.mark.parametrize(
    ("reason", "finish_reason"), [("insufficient_system_resource", "cut"), ("error", "cut"), ("eos", "complete")]
)
def test_unknown_finish_reason_means_truncation(server, reason, finish_reason):
    body = CHAT.build_response("Your refund is")
    body["choices"][0]["finish_reason"] = reason
    assert server.call_model(CHAT, body).finish_reason == finish_reason


@pytest.mark.parametrize("reason", ["OTHER", "CONTINUATION"])
def test_reply_that_gemini_stops_early_is_truncated_and_not_continued(server, reason):
    bodies = [GOOGLE.build_response("Your refund is"), GOOGLE.build_response(" sent.")]
    bodies[0]["candidates"][0] |= {"finishReason": reason, "continuationToken": "bW9yZQ=="}

    async def handle_request(_):
        return web.json_response(bodies.pop(0))

    assert (server.call_model(GOOGLE, handle_request).finish_reason, len(server.requests)) == ("cut", 1)


def test_reply_text_and_calls_are_sanitized(server, protocol):
    reply = server.call_model(
        protocol, protocol.build_response("a\x00b\ud800", [("c\x00", "get\x00", {"id": "é\x00\ud800"})])
    )

    [call] = reply.calls
    assert (reply.text, call.name) == ("a\ufffdb\ufffd", "get\ufffd")
    assert b"\x00" not in (call.id + call.arguments).encode()
    assert json.loads(call.arguments)["id"].startswith("é")


def test_call_ids_are_unique_in_the_conversation_and_fit_every_provider(server, protocol):
    history = (
        UserMessage("Hello?"),
        ModelReply(calls=(ToolCall("old", "find", "{}"),)),
        ToolResult("old", "find", "None."),
    )
    raw_ids = ["new", "new", "", "old", "functions.find:0", "x" * 41]

    reply = server.call_model(
        protocol, protocol.build_response(calls=[(call_id, "find", {}) for call_id in raw_ids]), Prompt("Hi.", history)
    )

    first, *others = (call.id for call in reply.calls)
    assert first == "new"
    assert len(set(others) - set(raw_ids)) == 5


def test_invalid_arguments_come_back_as_written(server):
    body = CHAT.build_response(calls=[("c1", "find", {})])
    body["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = '{"id": '
    assert server.call_model(CHAT, body).calls == (ToolCall("c1", "find", '{"id": '),)


def test_anthropic_reply_that_fails_the_sdks_validation_is_still_read(server):
    response = ANTHROPIC.build_response("Hi.")
    del response["role"]
    reply = server.call_model(ANTHROPIC, response)
    assert (reply.text, reply.usage.input_tokens) == ("Hi.", 100)


def test_compatible_server_may_leave_out_all_but_the_message(server):
    calls = [{"function": {"name": "find", "arguments": "{}"}}]
    reply = server.call_model(
        CHAT, {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Hi.", "tool_calls": calls}}]}
    )

    assert (reply.text, reply.finish_reason, reply.calls[0].name) == ("Hi.", "complete", "find")
    assert reply.calls[0].id
