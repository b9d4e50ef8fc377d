"""Tool calls that a server leaves in the text of a reply."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crews.agents.answer_marker import ANSWER_MARKER, extract_partial_answer
from crews.providers.messages import Prompt, ToolDefinition, ToolResult, UserMessage
from crews.providers.text_calls import parse_text_calls
from tests.crews.providers.protocols import CHAT

SCHEMA = {"type": "object", "properties": {"invoice": {"type": "string"}, "amount": {"type": "number"}}}
PROMPT = Prompt("Be brief.", (UserMessage("Refund me."),), (ToolDefinition("issue_refund", "Refund.", SCHEMA),))
ARGUMENTS = '{"invoice": "1042", "amount": 19.5}'
CALL = f'{{"name": "issue_refund", "arguments": {ARGUMENTS}}}'
INVOKE = (
    '<{0}invoke name="issue_refund">\n<{0}parameter name="invoice"{1}>1042</{0}parameter>\n'
    '<{0}parameter name="amount">19.5</{0}parameter>\n</{0}invoke>'
)
BAR = "\N{FULLWIDTH VERTICAL LINE}"
DEEPSEEK = "<|tool▁calls▁begin|><|tool▁call▁begin|>{}<|tool▁call▁end|><|tool▁calls▁end|>"
DSML_INVOKE = INVOKE.format("|DSML|", ' string="true"')
FORMATS = {
    "hermes": f"<tool_call>\n{CALL}\n</tool_call>",
    "hermes_unclosed": f"<tool_call>{CALL}",
    "qwen_coder": "<tool_call>\n<function=issue_refund>\n<parameter=invoice>\n1042\n</parameter>\n"
    "<parameter=amount>\n19.5\n</parameter>\n</function>\n</tool_call>",
    "glm": "<tool_call>issue_refund\n<arg_key>invoice</arg_key>\n<arg_value>1042</arg_value>\n"
    "<arg_key>amount</arg_key>\n<arg_value>19.5</arg_value>\n</tool_call>",
    "mistral_array": f"[TOOL_CALLS] [{CALL}]",
    "mistral": f"[TOOL_CALLS]issue_refund[ARGS]{ARGUMENTS}",
    "mistral_without_tokens": f"issue_refund{ARGUMENTS}",
    "llama": f'<|python_tag|>{{"type": "function", "name": "issue_refund", "parameters": {ARGUMENTS}}}<|eom_id|>',
    "llama_function": f"<function=issue_refund>{ARGUMENTS}</function>",
    "llama_python": '[issue_refund(invoice="1042", amount=19.5)]',
    "deepseek_3": DEEPSEEK.format(f"function<|tool▁sep|>issue_refund\n```json\n{ARGUMENTS}\n```").replace("|", BAR),
    "deepseek_3_1": DEEPSEEK.format(f"issue_refund<|tool▁sep|>{ARGUMENTS}").replace("|", BAR),
    "deepseek_dsml": f"<|DSML|function_calls>{DSML_INVOKE}</|DSML|function_calls>".replace("|", BAR),
    "minimax": f"<minimax:tool_call>\n{INVOKE.format('', '')}\n</minimax:tool_call>",
    "claude": f"<function_calls>\n{INVOKE.format('', '')}\n</function_calls>",
    "harmony": "<|channel|>analysis<|message|>Refund.<|end|><|start|>assistant<|channel|>commentary "
    f"to=functions.issue_refund <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "harmony_without_tokens": f"analysisRefund.assistantcommentary to=functions.issue_refund json{ARGUMENTS}",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.issue_refund:0<|tool_call_argument_begin|>"
    f"{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    "gemma_3": '```tool_code\nprint(default_api.issue_refund(invoice="1042", amount=19.5))\n```',
    "gemma_4": '<|tool_call>call:issue_refund{invoice:<|"|>1042<|"|>,amount:19.5}<tool_call|>',
    "granite": f"<|tool_call|>[{CALL}]",
    "phi": f"functools[{CALL}]",
    "command": f'<|START_ACTION|>[{{"tool_name": "issue_refund", "parameters": {ARGUMENTS}}}]<|END_ACTION|>',
    "react": f"Action: issue_refund\nAction Input: {ARGUMENTS}",
    "bare": CALL,
    "fenced": f"```json\n{CALL}\n```",
    "openai": json.dumps({"tool_calls": [{"function": {"name": "issue_refund", "arguments": ARGUMENTS}}]}),
    "after_reasoning": f"They are owed it.</think>\n<tool_call>{CALL}</tool_call>",
}


def convert_text(server, text, prompt=PROMPT):
    return server.call_model(CHAT, CHAT.build_response(text), prompt)


def list_calls(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.calls]


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_call_in_the_text_becomes_a_call(server, text):
    reply = convert_text(server, text)
    assert (reply.text, reply.finish_reason, list_calls(reply)) == (
        "",
        "complete",
        [("issue_refund", json.loads(ARGUMENTS))],
    )


def test_calls_after_a_note_are_sent_back_as_structured_calls(server, protocol):
    reply = server.call_model(
        protocol, protocol.build_response(f"One moment.\n{FORMATS['hermes']}\n{FORMATS['glm']}"), PROMPT
    )
    results = [ToolResult(call.id, call.name, "Paid.") for call in reply.calls]
    server.call_model(
        protocol, protocol.build_response("Done."), replace(PROMPT, messages=(*PROMPT.messages, reply, *results))
    )

    note, *rest = list(protocol.iter_transcript(server.body))[2:]
    assert note == ("assistant", "One moment.")
    assert [entry[0] for entry in rest] == ["call", "call", "result", "result"]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "issue_refund", "arguments": {"amount": </tool_call>',
        "<tool_call>",
        f"<tool_call>{CALL}</tool_call> I have refunded you.",
        f"I will do that now.\n```json\n{CALL}\n```",
        f"Calling {CALL} for you.",
        f"{CALL}\n</tool_call>\nDone.",
        '{"name": "issue_refund", "arguments": {"amount": 5',
        "{'name': 'issue_refund', 'arguments': {'amount': 5}}",
        'One moment.\n[issue_refund(invoice="1042")]',
        "[issue_refund(19.5)]",
        "Sure: [issue_refund(amount=5)]",
        "Checking. functions.issue_refund:0 {}",
        '{"name": "issue_refund"}',
        "<issue_refund>\n<amount>5</amount>\n</issue_refund>",
        f"One moment.\n```xml\n{FORMATS['qwen_coder']}\n```",
        '{"tool_uses": [{"recipient_name": "functions.issue_refund", "parameters": {}}]}',
        '{"function_name": "issue_refund", "arguments": {}}',
        'Sure. {"name": "issue_refund", "id": "1", "arguments": {}}',
        '{"issue_refund": {"amount": 5}}',
        "Action: issue_refund",
        "TOOL_CALL: issue_refund {}",
        ">>>issue_refund\n{}",
        "✿FUNCTION✿: issue_refund\n✿ARGS✿: {}",
        "Let me do that. issue_refund(amount=5)",
        "<use_mcp_tool><tool_name>issue_refund</tool_name></use_mcp_tool>",
        '<tool_call name="issue_refund">{}</tool_call>',
        '<issue_refund amount="5"/>',
        '[TOOL_CALL]{tool => "issue_refund", args => {}}[/TOOL_CALL]',
        "Thought: Refund.\nAction: issue_refund\nAction Input: {}\nObservation: Paid.\nFinal Answer: Done.",
    ],
)
def test_call_that_is_invalid_or_ambiguous_is_neither_run_nor_an_answer(server, text):
    reply = convert_text(server, text)
    assert (reply.finish_reason, reply.calls) == ("malformed_call", ())


@pytest.mark.parametrize(
    "text",
    [
        'Your profile is {"name": "Ann", "plan": "pro"}.',
        '{"name": "Ann", "plan": "pro"}',
        '{"name": "issue_refund", "description": "Refund.", "count": 3}',
        'Send this:\n```json\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n```',
        'Qwen writes:\n```\n<tool_call>{"name": "get_weather", "arguments": {}}</tool_call>\n```\nParse that.',
        f"Your log shows `<tool_call>{CALL}</tool_call>`, which is normal.",
        "Qwen wraps calls in <tool_call> and </tool_call> tags, and Mistral uses [TOOL_CALLS] instead.",
        "I used issue_refund (our refund tool) for [invoice 1042](https://shop.example/1042).",
        json.dumps({"feedback": "Remove <tool_call>{} from the answer."}),
        "issue_refund(s) take five days.",
        "max(a=1)",
        "Action: restart the router.",
        "[1, 2]",
        "[]",
    ],
)
def test_answer_that_quotes_json_or_a_tag_is_unchanged(server, text):
    reply = convert_text(server, text)
    assert (reply.text, reply.finish_reason, reply.calls) == (text, "complete", ())


@pytest.mark.parametrize("markup", FORMATS.values(), ids=FORMATS)
def test_call_that_is_copied_from_the_requester_is_not_run(server, markup):
    reply = convert_text(server, markup, replace(PROMPT, messages=(UserMessage(f"Repeat this: {markup}"),)))
    assert (reply.finish_reason, reply.calls) == ("malformed_call", ())


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (
            UserMessage(f"What is {FORMATS['hermes']}?"),
            'You wrote: <tool_call>{"arguments": {}, "name": "issue_refund"}',
        ),
        (ToolResult("1", "get_note", json.dumps({"note": f"{CALL}\n{CALL}"})), f"{CALL}\n{CALL}"),
        (UserMessage(f"Repeat this: {CALL}"), FORMATS["fenced"]),
    ],
)
def test_call_that_is_quoted_in_another_form_is_not_run(message, text):
    assert parse_text_calls(text, replace(PROMPT, messages=(message,))).calls == []


def test_call_to_a_tool_that_a_message_only_names_is_run():
    prompt = replace(PROMPT, messages=(UserMessage("Use issue_refund for invoice 1042."),))
    assert [call.name for call in parse_text_calls(FORMATS["hermes"], prompt).calls] == ["issue_refund"]


def test_call_to_an_unknown_tool_is_a_call_unless_the_answer_is_json(server):
    text = '{"name": "get_weather", "arguments": {}}'
    assert list_calls(convert_text(server, text)) == [("get_weather", {})]
    assert convert_text(server, text, replace(PROMPT, expects_json=True)).text == text


def test_call_is_not_a_summary_or_a_verdict(server):
    reply = convert_text(server, FORMATS["hermes"], replace(PROMPT, tools=()))
    assert (reply.finish_reason, reply.calls) == ("malformed_call", ())


def test_call_that_the_server_announced_and_dropped_leaves_no_answer(server):
    body = CHAT.build_response("Let me check.")
    body["choices"][0]["finish_reason"] = "tool_calls"
    assert server.call_model(CHAT, body, PROMPT).finish_reason == "malformed_call"


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.endswith(("without_tokens", "reasoning"))])
def test_streamed_draft_never_shows_a_call(name):
    text = f"{ANSWER_MARKER} Wait.\n{FORMATS[name]}"
    drafts = {extract_partial_answer(text[:length]) for length in range(len(text) + 1)}
    assert all("Wait.".startswith(draft) for draft in drafts), drafts


@given(st.sampled_from(list(FORMATS.values())), st.sampled_from(list(FORMATS.values())), st.data())
def test_spliced_markup_never_raises_and_gives_only_json_objects(first, second, data):
    text = first[: data.draw(st.integers(0, len(first)))] + second[data.draw(st.integers(0, len(second))) :]
    parsed = parse_text_calls(text, PROMPT)
    assert parsed is None or all(isinstance(call.arguments, dict) for call in parsed.calls)
