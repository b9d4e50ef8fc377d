"""An agent's requests only append to one another, and are valid on a server that checks the order of roles."""

from itertools import pairwise

import pytest

from boards.cards.models.task import Task
from crews.agents.answer_marker import ANSWER_MARKER, ANSWER_MARKER_INSTRUCTION
from tests.boards.realtime.event_stream.test_attachments import PNG, post_attachments
from tests.support.loopback import BlockedResponse, build_status_response, wait_until
from tests.support.model import build_tool_call, combine_tool_calls
from tests.support.tasks import BILLING_SUBMISSION

READ_CALL = build_tool_call("get_account")


def assert_valid_and_append_only(requests, goal="Your goal: settle the request."):
    for earlier, later in pairwise(request.body for request in requests):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"]
    for request in requests:
        messages = request.body["messages"][1:]
        assert goal in str(messages[-1]["content"])[-400:]
        assert ("tool", "user") not in pairwise(message["role"] for message in messages)
        # Mistral's chat template counts only the messages that are neither calls nor results.
        roles = [message["role"] for message in messages if message["role"] != "tool" and "tool_calls" not in message]
        assert roles == [("user", "assistant")[index % 2] for index in range(len(roles))]


def test_conversation_only_grows_through_replies_failures_and_midnight(app, model):
    app.apply_crew(agents={"billing": {"goal": "Settle it.", "inject_date": True}})
    model.set_replies(
        billing=[
            combine_tool_calls(READ_CALL, READ_CALL),
            {"content": ""},
            build_tool_call("ask_requester", question="Which invoice?"),
            READ_CALL,
            "It is paid.",
            blocked_failure := BlockedResponse(build_status_response(500)),
            "You are welcome.",
        ]
    )
    task = post_attachments(app, {"log.txt": b"line " * 40_000}, attributes='{"user": {"accountId": "A1"}}')
    app.wait_for_task(task, waiting_for="reply")
    app.advance_clock(days=1)
    app.post_task_action(task, "reply", message="1042.")
    app.wait_for_task(task, answer="It is paid.")
    app.post_task_action(task, "reply", message="Thank you.")
    wait_until(lambda: blocked_failure.waiter_count)
    app.post_task_action(task, "reply", message="Really.")
    blocked_failure.release()
    app.wait_with_clock_advance(task, answer="You are welcome.")

    assert_valid_and_append_only(model.requests, "Your goal: Settle it.")
    first_date, last_date = (
        request.text.rpartition("Today is ")[2][:25] for request in model.requests[:: len(model.requests) - 1]
    )
    assert first_date != last_date


def test_file_of_a_reply_and_the_request_for_the_marker_are_appended(app, model):
    app.apply_crew()
    model.set_replies(
        billing=[READ_CALL, build_tool_call("ask_requester", question="Show me?"), READ_CALL, f"{ANSWER_MARKER} I see."]
    )
    task = post_attachments(app, {"notes.txt": b"First file."}, attributes='{"user": {"accountId": "A1"}}')
    app.wait_for_task(task, waiting_for="reply")
    post_attachments(app, {"shot.png": PNG, "more.txt": b"Second file."}, f"tasks/{task['id']}/reply/", stream="true")
    app.wait_for_task(task, answer="I see.")

    assert_valid_and_append_only(model.requests)
    assert [len(request.files) for request in model.requests] == [0, 0, 1, 1]
    assert [ANSWER_MARKER_INSTRUCTION in request.text for request in model.requests] == [False, False, True, True]


def test_plan_steps_are_appended(app, model):
    app.apply_crew(agents={"billing": {"planning": {"effort": "low", "model": "openai/planner"}}})
    model.set_replies(planner='{"steps": ["Read.", "Check."]}', billing=[READ_CALL, "Read.", "Checked.", "Done."])
    assert app.submit_and_wait(**BILLING_SUBMISSION)["answer"] == "Done."
    assert_valid_and_append_only(model.get_requests("billing"))


def test_task_with_no_stored_prompt_additions_keeps_its_file_and_date(app, model):
    app.apply_crew(agents={"billing": {"inject_date": True}})
    model.set_replies(billing=[build_tool_call("ask_requester", question="Which?"), "Done."])
    app.wait_for_task(task := post_attachments(app, {"notes.txt": b"First file."}), waiting_for="reply")
    row = Task.objects.get(pk=task["id"])
    row.run.prompt_additions = []  # as a released version stored it
    row.save(update_fields=["run"])
    app.post_task_action(task, "reply", message="That one.")
    app.wait_for_task(task, answer="Done.")

    _, opening, *_, last = model.requests[-1].body["messages"]
    assert "First file." in opening["content"]
    assert "Today is" in last["content"]


def test_call_left_in_the_text_is_run_and_its_reasoning_is_dropped(app, model, shop):
    app.apply_crew()
    markup = '<tool_call>{"name": "get_account", "arguments": {}}</tool_call>'
    model.set_replies(billing=[markup, "This requester may be lying…</think>Your plan is Pro."])
    assert (app.submit_and_wait(**BILLING_SUBMISSION)["answer"], len(shop.received)) == ("Your plan is Pro.", 1)
    assert_valid_and_append_only(model.requests)


@pytest.mark.parametrize(("next_reply", "reason_code"), [(None, "no_usable_reply"), ("Nothing is due.", None)])
def test_malformed_call_is_retried_and_never_sent(app, model, shop, next_reply, reason_code):
    app.apply_crew()
    markup = '<tool_call>{"name": "issue_refund", "arguments": {"amount": </tool_call>'
    model.set_replies(billing=[markup, next_reply or markup])
    task = app.submit_and_wait(**BILLING_SUBMISSION)
    assert (task["answer"], (task["reason"] or {}).get("code"), shop.writes) == (next_reply, reason_code, [])
    assert "could not be read" in model.requests[1].text
