"""Features that are each tested alone, used at once."""

from itertools import count

import pytest

from tests.support.api import ApiClient
from tests.support.crews import CUSTOMER_ATTRIBUTES, build_support_crew
from tests.support.loopback import BlockedResponse, wait_until
from tests.support.model import build_tool_call, reply_by_turn
from tests.support.tasks import (
    BILLING_SUBMISSION,
    build_refund_call,
    decide_approval,
    get_refund_amounts,
    wait_for_pending_approval,
)

STAGES = {"settle": {"agent": "technical", "task": "Settle it."}, "tell": {"agent": "general", "task": "Tell them."}}


@pytest.fixture
def nested(app, model):
    """A workflow, and its stage's subtask, which waits for the approval of a refund."""
    app.apply_crew(workflows={"complaint": {"handles": "Complaints.", "stages": STAGES}})
    model.set_replies(
        technical=reply_by_turn(
            build_tool_call("create_subtasks", subtasks=[{"agent": "billing", "message": "Refund."}]), "Settled."
        ),
        billing=reply_by_turn(build_refund_call(80), "Billing is done."),
    )
    task = app.submit_task("I was charged twice.", to="complaint", attributes=CUSTOMER_ATTRIBUTES)
    (approval,) = wait_until(lambda: app.get("approvals/?status=pending")["results"])
    return task, {"id": approval["task"]}


def test_approval_in_a_subtask_in_a_workflow_holds_no_slot_and_outlasts_the_worker(app, model, shop, nested):
    task, subtask = nested
    app.wait_for_task(task, lambda current: current["reason"] and "issue_refund" in current["reason"]["message"])
    assert (app.get("crews/support/metrics/")["utilization"], shop.writes) == (0, [])

    app.stop_worker()
    approval = wait_for_pending_approval(app, subtask)
    decide_approval(app, approval, "approve")
    app.start_worker()

    assert app.wait_for_task(task, status="resolved")["answer"] == "An answer from general."
    assert (get_refund_amounts(shop), shop.writes[0].path) == ([80], "/accounts/A1/refunds")
    assert "Billing is done." in model.get_requests("technical")[-1].text
    assert "Settled." in model.get_requests("general")[-1].text


@pytest.mark.parametrize(("action", "body"), [("cancel", {}), ("take", {}), ("reply", {"message": "Never mind."})])
def test_action_on_a_workflow_voids_an_approval_two_levels_down(app, shop, nested, action, body):
    task, subtask = nested
    approval = wait_for_pending_approval(app, subtask)
    app.post_task_action(task, action, **body)

    decide_approval(app, approval, "approve", expect=409)
    assert shop.writes == []


def test_reply_during_compaction_is_read_verbatim_before_the_agent_acts(app, model, shop):
    app.apply_crew(limits={"max_tokens": 10**6}, agents={"billing": {"compaction": "aggressive"}})
    pages, summary = count(), BlockedResponse("Nothing of note.")
    shop.set_replies(GET=lambda _: {"page": next(pages), "text": "word " * 3000})

    def build_reply(request):
        if request.system.startswith("You summarise"):
            return summary
        if "Never mind, keep the money." in request.text:
            return "I have left it."
        return build_refund_call() if "Nothing of note." in request.text else build_tool_call("get_account")

    model.set_replies(billing=build_reply)
    task = app.submit_task("Refund me.", **BILLING_SUBMISSION)
    wait_until(lambda: summary.waiter_count, explain=lambda: app.get_task(task))
    app.post_task_action(task, "reply", message="Never mind, keep the money.")
    summary.release()

    finished = app.wait_until_finished_or_blocked(task)
    assert (finished["answer"], shop.writes) == ("I have left it.", [])
    assert finished["usage"]["model_calls"] == len(model.requests)


def test_rollout_keeps_each_task_and_requester_on_its_side_across_a_kill(installation, model, shop):
    def build_crew(model_name):
        return build_support_crew(
            shop.url,
            agents={"billing": {"model": f"openai/{model_name}", "max_concurrent_tasks": 10}},
            tools={"issue_refund": {"approval": "never"}},
        )

    def submit_all():
        return api.submit_tasks(
            {"message": "Refund.", "requester": f"R{index}", **BILLING_SUBMISSION} for index in range(30)
        )

    def wait_for_answers(tasks):
        return [api.wait_for_task(task, status="resolved", timeout=120)["answer"] for task in tasks]

    last_turns = {name: BlockedResponse(name) for name in ("old", "new")}
    model.set_replies(
        **{name: reply_by_turn(build_refund_call(), blocked_response) for name, blocked_response in last_turns.items()}
    )
    api = installation.api(server := installation.start_server())
    api.put("crews/support/", build_crew("old"))
    api.post("crews/support/rollout/", {"percent": 50})
    api.put("crews/support/", build_crew("new"))
    interrupted = submit_all()
    wait_until(lambda: sum(blocked_response.waiter_count for blocked_response in last_turns.values()) == 10, 120)

    server.kill()
    server.wait()
    for blocked_response in last_turns.values():
        blocked_response.release()
    api = ApiClient(installation.start_server().url, api.key)

    sides = wait_for_answers(interrupted)
    assert (set(sides), len(shop.writes)) == ({"old", "new"}, 30)
    assert wait_for_answers(submit_all()) == sides
    rollout = api.get("crews/support/rollout/")
    assert [rollout[side]["cards"] for side in ("baseline", "candidate")] == [
        2 * sides.count(name) for name in last_turns
    ]
