"""A planning agent follows and revises its plan according to its effort."""

import json

from django.utils import timezone

from tests.support.loopback import BlockedResponse, build_status_response, wait_until
from tests.support.model import build_tool_call


def build_plan_reply(*steps, **overrides):
    return json.dumps({"steps": steps, **overrides})


def apply_planning_crew(app, **settings):
    app.apply_crew(agents={"general": {"planning": {"model": "openai/planner", **settings}}})


def get_checklist(task):
    return [(step["step"], step["status"]) for step in task["plan"]]


def test_low_effort_follows_the_plan_as_a_live_checklist_and_sends_only_the_final_answer(app, model):
    apply_planning_crew(app, effort="low", max_steps=2)
    model.set_replies(
        planner=build_plan_reply("Look.", "Think.", "Too many."),
        general=["Looked.", blocked := BlockedResponse("Thought."), "Here."],
    )
    task = app.submit_task(to="general")
    wait_until(lambda: blocked.waiter_count)
    assert get_checklist(app.get_task(task)) == [("Look.", "done"), ("Think.", "running")]

    blocked.release()
    task = app.wait_until_finished_or_blocked(task)
    assert [line["text"] for line in task["conversation"][1:]] == ["Here."]
    assert len(model.get_requests("planner")) == 1


def test_medium_effort_replans_only_on_failure_and_up_to_max_replans(app, model):
    apply_planning_crew(app, max_replans=1)
    model.set_replies(
        planner=[
            build_plan_reply("A", "B", "C"),
            build_plan_reply("X", status="done"),
            build_plan_reply("D", "E", status="failed"),
            build_plan_reply("F", status="failed"),
            build_plan_reply(status="finished"),
        ]
    )
    task = app.submit_and_wait(to="general")
    assert get_checklist(task) == [("A", "done"), ("B", "failed"), ("C", "dropped"), ("D", "failed"), ("E", "done")]
    assert "don't claim it: D" in model.requests[-1].text


def test_high_effort_may_refine_the_plan_and_finish_early(app, model):
    apply_planning_crew(app, effort="high")
    model.set_replies(
        planner=[
            build_plan_reply("A", "B"),
            build_plan_reply("C", "D", status="done"),
            build_plan_reply(status="finished"),
        ]
    )
    assert get_checklist(app.submit_and_wait(to="general")) == [
        ("A", "done"),
        ("B", "dropped"),
        ("C", "done"),
        ("D", "dropped"),
    ]


def test_unreadable_plan_is_reported_and_a_failing_planner_escalates(app, model):
    apply_planning_crew(app)
    model.set_replies(planner=["I would rather not.", build_status_response(400)])
    task = app.submit_and_wait(to="general")
    assert task["status"] == "resolved"
    assert any("no plan" in event["message"] for event in app.list_task_items(task, "events"))
    assert app.submit_and_wait(to="general")["reason"]["code"] == "model_failed"


def test_step_whose_calls_all_failed_is_not_done_when_the_planner_says_nothing_usable(app, model):
    apply_planning_crew(app)
    model.set_replies(
        planner=[build_plan_reply("A"), "Hmm."], general=[build_tool_call("no_such_tool"), "Tried.", "Sorry."]
    )
    assert get_checklist(app.submit_and_wait(to="general")) == [("A", "failed")]


def test_date_comes_last_so_that_the_prefix_can_be_cached(app, model):
    app.apply_crew(agents={"general": {"inject_date": True}})
    days = {timezone.now().date().isoformat()}
    app.submit_and_wait(to="general")
    days.add(timezone.now().date().isoformat())
    assert model.requests[0].text.removesuffix(" (UTC).")[-10:] in days
    assert "Today" not in model.requests[0].system
