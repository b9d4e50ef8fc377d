"""The scheduler starts tasks in priority order, within concurrency limits and pauses."""

import pytest

from tests.support.loopback import BlockedResponse, wait_until
from tests.support.model import build_classifier_reply, build_tool_call
from tests.support.tasks import freeze_clock, wait_for_reason_code

SINGLE_SLOT_BILLING = {"billing": {"max_concurrent_tasks": 1}}
CAPABLE_FALLBACK = {"general": {"tools": ["get_account", "issue_refund"]}}
INVOICE_RULES = [{"contains": ["invoice"], "to": "billing"}]


def occupy_billing_slot(app, model):
    """Start a task whose call to billing's model blocks, and return the `BlockedResponse`."""
    model.set_replies(billing=[blocked := BlockedResponse("First."), "Next."])
    app.submit_task(to="billing")
    wait_until(lambda: blocked.waiter_count)
    return blocked


def get_request_order(requests, names):
    return [name for request in requests for name in names if f"<{name}>" in request.text]


@pytest.mark.parametrize(("to", "first_model"), [("billing", "billing"), (None, "router")])
def test_critical_task_starts_first_and_then_the_earliest_deadline(app, model, to, first_model):
    app.apply_crew(agents=SINGLE_SLOT_BILLING, routing={"max_concurrent": 1})
    app.post("crews/support/pause/")
    tasks = [app.submit_task("<old low>", priority="low", to=to)]
    app.advance_clock(days=2)
    priorities = ["low", "normal", "high", "critical"]
    tasks += app.submit_tasks({"message": f"<{priority}>", "priority": priority, "to": to} for priority in priorities)
    app.post("crews/support/resume/")
    for task in tasks:
        app.wait_until_finished_or_blocked(task)
    expected = ["critical", "old low", "high", "normal", "low"]
    assert get_request_order(model.get_requests(first_model), expected) == expected


def test_fifty_tasks_run_exactly_three_at_a_time(app, model):
    app.apply_crew(agents={"billing": {"max_concurrent_tasks": 3}})
    batches = [BlockedResponse("Done.") for _ in range(17)]
    model.set_replies(billing=[batch for batch in batches for _ in range(3)])
    tasks = app.submit_tasks([{"message": "Hello.", "to": "billing"}] * 50)
    for index, batch in enumerate(batches):
        running_count = min(3, 50 - 3 * index)
        wait_until(lambda batch=batch, running_count=running_count: batch.waiter_count == running_count)
        assert len(model.requests) == 3 * index + running_count
        batch.release()
    app.wait_for_task(tasks[-1], status="resolved")
    assert len(model.requests) == 50


def test_queued_task_reports_its_reason_and_position_and_blocks_no_other_agent(app, model):
    app.apply_crew(agents=SINGLE_SLOT_BILLING)
    occupy_billing_slot(app, model)
    tasks = app.submit_tasks([{"message": "Hello.", "to": "billing"}] * 3)
    assert app.get_task(tasks[2])["reason"] == {
        "code": "agent_full",
        "message": "Billing Agent is at its limit of 1. 2 ahead.",
    }
    assert app.post_task_action(tasks[2], "prioritise", priority="critical")["reason"]["message"].endswith(
        "It is next."
    )
    assert app.submit_and_wait(to="technical")["status"] == "resolved"


def test_task_reports_that_no_worker_is_running(app):
    app.apply_crew()
    app.stop_worker()
    task = app.submit_task(to="general")
    assert task["reason"]["code"] == "waiting_for_worker"
    app.start_worker()
    app.wait_for_task(task, status="resolved")


def test_routed_task_overflows_to_the_fallback_which_may_hand_it_back(app, model):
    app.apply_crew(agents=SINGLE_SLOT_BILLING | CAPABLE_FALLBACK, routing={"overflow_after": 0})
    blocked = occupy_billing_slot(app, model)
    model.set_replies(
        router=build_classifier_reply("billing"),
        general=build_tool_call("delegate_task", agent="billing", reason="Theirs.", summary=""),
    )
    task = app.wait_for_task(app.submit_task(), lambda task: task["handoffs"])
    assert (task["route"]["by"], task["agent"], task["reason"]["code"]) == ("fallback", "billing", "agent_full")
    assert "standing in for billing" in model.get_requests("general")[0].text

    blocked.release()
    app.wait_for_task(task, answer="Next.")
    assert len(model.get_requests("general")) == 1


def test_overflow_waits_for_its_delay_unless_the_task_is_critical(app, model):
    app.apply_crew(
        agents=SINGLE_SLOT_BILLING | CAPABLE_FALLBACK, routing={"overflow_after": "10m", "rules": INVOICE_RULES}
    )
    freeze_clock(app)
    occupy_billing_slot(app, model)
    addressed_task, normal_task = app.submit_task("My invoice.", to="billing"), app.submit_task("My invoice.")
    assert app.submit_and_wait("My invoice.", priority="critical")["agent"] == "general"
    assert app.get_task(normal_task)["agent"] == "billing"

    app.advance_clock(minutes=11)
    app.wait_for_task(normal_task, agent="general", status="resolved")
    assert app.get_task(addressed_task)["reason"]["code"] == "agent_full"


@pytest.mark.parametrize("fallback", ["person", "technical"])
def test_task_never_overflows_to_a_person_or_to_a_full_fallback(app, model, fallback):
    agents = SINGLE_SLOT_BILLING | {"technical": {"max_concurrent_tasks": 1, "tools": ["get_account", "issue_refund"]}}
    app.apply_crew(agents=agents, fallback=fallback, routing={"overflow_after": 0, "rules": INVOICE_RULES})
    model.set_replies(technical=BlockedResponse("Busy."))
    app.wait_for_task(app.submit_task(to="technical"), status="running")
    occupy_billing_slot(app, model)
    task = app.submit_task("My invoice.")
    assert (task["agent"], task["reason"]["code"]) == ("billing", "agent_full")


@pytest.mark.parametrize("scope", ["crews/support/agents/billing/", "crews/support/", "everything"])
def test_pause_cancels_a_call_in_flight_and_still_accepts_submissions(app, model, scope):
    def set_paused(paused):
        if scope == "everything":
            return app.put("switches/", {"paused": paused})
        return app.post(f"{scope}{'pause' if paused else 'resume'}/")

    app.apply_crew()
    blocked = occupy_billing_slot(app, model)
    set_paused(True)
    wait_until(lambda: not blocked.waiter_count)
    app.submit_task(to="billing")
    tasks = [wait_for_reason_code(app, task, "paused") for task in app.get("tasks/")["results"]]
    assert len(model.requests) == 1
    other_task = app.submit_task(to="general")
    if "agents" in scope:
        app.wait_for_task(other_task, status="resolved")
    else:
        assert other_task["reason"]["code"] == "paused"

    set_paused(False)
    assert [app.wait_until_finished_or_blocked(task)["answer"] for task in tasks] == ["Next.", "Next."]


def test_task_keeps_its_version_but_concurrency_changes_at_once(app, model):
    app.apply_crew(agents={"billing": {"max_concurrent_tasks": 1, "goal": "Old goal."}})
    occupy_billing_slot(app, model)
    queued_task = app.submit_task(to="billing")
    app.apply_crew(agents={"billing": {"max_concurrent_tasks": 2, "goal": "New goal."}})
    app.wait_for_task(queued_task, answer="Next.")
    app.submit_and_wait(to="billing")
    assert ["Old goal." in request.system for request in model.requests] == [True, True, False]


def test_removed_agents_tasks_go_to_the_fallback_even_during_a_call(app, model):
    app.apply_crew(agents=SINGLE_SLOT_BILLING)
    blocked = occupy_billing_slot(app, model)
    app.submit_task(to="billing")
    app.apply_crew(agents={"billing": None})
    for task in map(app.wait_until_finished_or_blocked, app.get("tasks/")["results"]):
        assert (task["agent"], task["status"]) == ("general", "resolved")
        assert "removed" in task["route"]["reason"]
    wait_until(lambda: not blocked.waiter_count)
