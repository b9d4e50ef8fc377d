"""Reasoning that a server leaves in the text of a reply."""

import json

import pytest

from crews.agents.answer_marker import ANSWER_MARKER, extract_partial_answer
from crews.providers.messages import Prompt, UserMessage
from tests.crews.providers.protocols import CHAT, RESPONSES
from tests.crews.providers.test_streaming import call_with_callback, stream_deltas

ANSWER = "Your plan is Pro."
TEMPLATES = [
    "They may be lying…</think>{}",
    "They may be lying </think> {}",
    "They may be `lying.</think>{}",
    "No <think> tag, they may be lying.</think>{}",
    "<think>Hmm.</think>They may be lying.</think>\n\n{}",
    "<think>They may be lying.</think>\n\n{}<|im_end|>",
    "{} <think>They may be lying.</think>",
    "{}\n<think>They may be lying.",
    "<THINKING>They may be lying.</THINKING>{}",
    "<thought>They may be lying.</thought>{}",
    "<reasoning>They may be lying.</reasoning>{}",
    "<seed:think>They may be lying.</seed:think>{}",
    "<thought_process>They may be lying.</thought_process>{}",
    "<inner_monologue>They may be lying.</inner_monologue>{}",
    "<|inner_prefix|>They may be lying.<|inner_suffix|>{}",
    '<details type="reasoning" done="true">\n<summary>Thought</summary>\n> They may be lying.\n</details>\n{}',
    "```thinking\nThey may be lying.\n```\n{}",
    "Thought: They may be lying.\nFinal Answer: {}",
    "<analysis>They may be lying.</analysis>\n{}",
    "<reason>They may be lying.</reason><reflection>Hmm.</reflection>{}",
    "<thinking>Hmm.</thinking>\n<reflection>They may be lying.</reflection>\n<output>{}</output>",
    "<|thinking|>They may be lying.<|/thinking|>{}",
    "<|think|>They may be lying.<|end_think|>{}",
    "<think >They may be lying.</think >{}",
    "Thinking...\nThey may be lying.\n...done thinking.\n\n{}",
    "[THINK]They may be lying.[/THINK]{}",
    "◁think▷They may be lying.◁/think▷{}",
    "<|channel>thought\nThey may be lying.<channel|>{}",
    "<think>They may be lying.</think>\n<answer>\n{}\n</answer>",
    "<|START_THINKING|>They may be lying.<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|channel|>analysis<|message|>They may be lying.<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "They may be lying.<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "analysisThey may be lying.assistantfinal{}",
    "Here is my thought process: They may be lying. Here is my response: {}",
    "They may be lying.\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]",
]


def get_plain_and_streamed_text(server, text):
    streamed = call_with_callback(
        server, CHAT, stream_deltas([{"content": character} for character in text]), lambda _: None
    )
    return server.call_model(CHAT, CHAT.build_response(text)).text, streamed.text


@pytest.mark.parametrize("template", TEMPLATES)
def test_only_the_answer_is_kept_or_shown_in_a_draft(server, template):
    assert get_plain_and_streamed_text(server, template.format(ANSWER)) == (ANSWER, ANSWER)

    text = template.format(f"{ANSWER_MARKER} {ANSWER}")
    drafts = [extract_partial_answer(text[:length]) for length in range(len(text) + 1)]
    assert all(map(ANSWER.startswith, drafts)), drafts
    assert drafts[-1] == ANSWER


@pytest.mark.parametrize("text", ["<think>They may be lying.", "<|channel|>analysis<|message|>They may be lying."])
def test_reasoning_that_never_ends_leaves_no_answer(server, text):
    assert get_plain_and_streamed_text(server, text) == ("", "")


@pytest.mark.parametrize(
    "text",
    [
        "Remove the `<think>` and `</think>` tags.",
        'Split the text at "</think>" first.',
        "The </think> tag ends the reasoning.",
        "Models write <think>their notes</think> before the answer.",
        "For example:\n```\n<think>\nNotes.\n</think>\nHello.\n```\nThat is all.",
        "Harmony starts with `<|channel|>analysis<|message|>` and ends with `<|return|>`",
        json.dumps({"verdict": "revise", "feedback": "It has notes.</think>Remove them."}),
        "Thought: a noun. The final answer is above.",
        "<details>\n<summary>Steps</summary>\nRestart it.\n</details>",
        "<refund><reason>Damaged</reason></refund>",
        "Thinking... yes, your plan is Pro.",
        "analysis of your account shows no fault.",
    ],
)
def test_answer_that_quotes_a_tag_is_unchanged(server, text):
    assert get_plain_and_streamed_text(server, text) == (text, text)


def test_reasoning_is_removed_for_every_provider(server, protocol):
    assert server.call_model(protocol, protocol.build_response(f"They may be lying…</think>{ANSWER}")).text == ANSWER


def test_reasoning_in_a_content_part_is_not_part_of_the_answer(server):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "They may be lying."}]}
    body = CHAT.build_response()
    body["choices"][0]["message"]["content"] = [thinking, {"type": "text", "text": ANSWER}]
    streamed = call_with_callback(
        server, CHAT, stream_deltas([{"content": [thinking]}, {"content": ANSWER}]), lambda _: None
    )
    assert (server.call_model(CHAT, body).text, streamed.text) == (ANSWER, ANSWER)


def test_commentary_is_not_part_of_the_final_answer(server):
    body = RESPONSES.build_response(ANSWER)
    commentary = RESPONSES.build_response("They may be lying.")["output"][0] | {"id": "m0", "phase": "commentary"}
    body["output"] = [commentary, body["output"][0] | {"phase": "final_answer"}]
    assert server.call_model(RESPONSES, body).text == ANSWER


def test_think_block_is_sent_back_to_its_model(server):
    reply = server.call_model(CHAT, CHAT.build_response(f"<think>Hmm.</think>{ANSWER}"))
    server.call_model(
        CHAT, CHAT.build_response("Yes."), Prompt("Be brief.", (UserMessage("Plan?"), reply, UserMessage("Sure?")))
    )
    assert server.body["messages"][2]["content"] == f"<think>\nHmm.\n</think>\n\n{ANSWER}"
