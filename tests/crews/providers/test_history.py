import json
from dataclasses import replace

import pytest

from crews.providers.history import FILLER_REPLY
from crews.providers.messages import ModelReply, Prompt, ToolCall, ToolDefinition, ToolResult, UserMessage
from tests.crews.providers.protocols import ANTHROPIC, GOOGLE, RESPONSES, SIGNATURE

FIND = ToolDefinition("find", "Find.", {"type": "object", "properties": {"id": {"type": "string"}}})
SIGNERS = pytest.mark.parametrize("signer", [RESPONSES, ANTHROPIC, GOOGLE], ids=lambda signer: type(signer).__name__)


def send_history(server, protocol, *messages):
    server.call_model(
        protocol, protocol.build_response("Done."), Prompt("Be brief.", (UserMessage("Hello?"), *messages), (FIND,))
    )
    return list(protocol.iter_transcript(server.body))[2:]


def get_signed_reply(server, signer, name="find"):
    reply = server.call_model(signer, signer.build_response("Looking.", [("c1", name, {"id": "7"})], signed=True))
    return replace(reply, provider_data=json.loads(json.dumps(reply.provider_data, sort_keys=True)))


def test_results_follow_their_calls_in_order_before_any_user_message(server, protocol):
    reply = ModelReply("Looking.", (ToolCall("a", "find", '{"id": "1"}'), ToolCall("b", "find", '{"id": "2"}')))

    transcript = send_history(
        server, protocol, reply, ToolResult("b", "find", "B"), UserMessage("Go"), ToolResult("a", "find", "A")
    )

    assert transcript == [
        ("assistant", "Looking."),
        ("call", "a", "find", {"id": "1"}),
        ("call", "b", "find", {"id": "2"}),
        ("result", "a", "A"),
        ("result", "b", "B"),
        ("assistant", FILLER_REPLY),
        ("user", "Go"),
    ]


def test_failed_result_is_marked_as_an_error(server, protocol):
    send_history(
        server, protocol, ModelReply(calls=(ToolCall("a", "find", "{}"),)), ToolResult("a", "find", "Down", True)
    )
    assert any(mark in json.dumps(server.body) for mark in ('"is_error": true', '"error": "Down', '"error\\":\\"Down'))


@pytest.mark.parametrize("text", ["", " \n"])
def test_roles_alternate_with_no_empty_message(server, protocol, text):
    transcript = send_history(
        server,
        protocol,
        ModelReply(text),
        UserMessage(text),
        UserMessage("Try"),
        UserMessage("again."),
        UserMessage("Now.", is_separate=True),
    )
    filler = ("assistant", FILLER_REPLY)
    assert transcript == [filler, ("user", "Try\n\nagain."), filler, ("user", "Now.")]


@pytest.mark.parametrize("arguments", ['{"id": "7', "", "[1]"])
def test_truncated_call_is_sent_back_as_an_object_with_a_result(server, protocol, arguments):
    truncated_reply = ModelReply(calls=(ToolCall("a", "find it!", arguments),), finish_reason="cut")

    call, result, _, user_entry = send_history(server, protocol, truncated_reply, UserMessage("Be shorter."))

    assert call[:3] == ("call", "a", "find_it_")
    assert isinstance(call[3], dict)
    assert result[1] == "a"
    assert "not run" in result[2]
    assert user_entry == ("user", "Be shorter.")


@SIGNERS
def test_signed_reasoning_goes_back_to_its_own_model_only(server, signer, protocol):
    transcript = send_history(server, protocol, get_signed_reply(server, signer), ToolResult("c1", "find", "Found."))

    assert transcript == [("assistant", "Looking."), ("call", "c1", "find", {"id": "7"}), ("result", "c1", "Found.")]
    assert (SIGNATURE in json.dumps(server.body)) == (protocol is signer)


@SIGNERS
def test_signed_call_to_an_invented_tool_goes_back_under_a_valid_name(server, signer):
    assert send_history(server, signer, get_signed_reply(server, signer, "find it"))[1][2] == "find_it"


@SIGNERS
def test_reply_that_was_changed_goes_back_as_changed(server, signer):
    changed = replace(get_signed_reply(server, signer), text="Shortened.")
    assert send_history(server, signer, changed)[0] == ("assistant", "Shortened.")


def test_gemini_gets_a_placeholder_signature_on_another_models_call(server):
    send_history(server, GOOGLE, get_signed_reply(server, ANTHROPIC), ToolResult("c1", "find", "Found."))
    assert server.body["contents"][1]["parts"][-1]["thoughtSignature"]


def test_anthropic_request_drops_mismatched_thinking_blocks(server):
    send_history(server, ANTHROPIC, get_signed_reply(server, ANTHROPIC), ToolResult("c1", "find", "Found."))
    assert server.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert "thinking-binding" in server.requests[-1].headers["anthropic-beta"]
