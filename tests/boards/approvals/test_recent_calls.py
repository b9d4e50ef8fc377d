"""An approval rule can't be evaded by spreading small calls over several tasks."""

import pytest

from tests.support.manual_worker import ManualWorker
from tests.support.model import build_tool_call, reply_by_turn
from tests.support.tasks import (
    build_refund_call,
    build_refund_tool_settings,
    decide_approval,
    get_refund_amounts,
    wait_for_pending_approval,
)


def build_submission(account, requester=None):
    attributes = {"user": {"accountId": account}}
    return {"message": "A refund, please.", "to": "billing", "attributes": attributes, "requester": requester}


@pytest.fixture(autouse=True)
def script_small_refund(model):
    model.set_replies(billing=reply_by_turn(build_refund_call(49), "Refunded."))


def test_only_the_first_of_six_simultaneous_refunds_is_paid_without_approval(app, shop):
    app.apply_crew(agents={"billing": {"max_concurrent_tasks": 6}})
    tasks = [app.wait_until_finished_or_blocked(task) for task in app.submit_tasks([build_submission("A1", "ann")] * 6)]

    (paid_task,) = [task for task in tasks if task["status"] == "resolved"]
    assert [task["waiting_for"] for task in tasks if task is not paid_task] == ["approval"] * 5
    assert get_refund_amounts(shop) == [49]
    approval = wait_for_pending_approval(app, next(task for task in tasks if task is not paid_task))
    assert "within the last 24 hours" in approval["why"]
    decide_approval(app, approval, "approve")
    app.wait_for_task({"id": approval["task"]}, status="resolved")
    assert get_refund_amounts(shop) == [49, 49]


@pytest.mark.parametrize(
    ("first", "second", "needs_approval"),
    [
        (("A1", "ann@shop.example"), ("A2", "Ann@Shop.example"), True),
        (("A1", "ann"), ("A1", "bob"), True),
        ((17, None), ("17", None), True),
        (("A1", "ann"), ("A2", "bob"), False),
    ],
)
def test_second_call_needs_approval_for_the_same_requester_or_bound_values(app, first, second, needs_approval):
    app.apply_crew()
    assert app.submit_and_wait(**build_submission(*first))["status"] == "resolved"
    assert (app.submit_and_wait(**build_submission(*second))["waiting_for"] == "approval") == needs_approval


def test_call_counts_for_24_hours(app):
    app.apply_crew()
    app.submit_and_wait(**build_submission("A1"))
    app.submit_and_wait(**build_submission("A2"))
    app.advance_clock(hours=23, minutes=59)
    assert app.submit_and_wait(**build_submission("A1"))["waiting_for"] == "approval"
    app.advance_clock(minutes=2)
    assert app.submit_and_wait(**build_submission("A2"))["status"] == "resolved"


def test_rejected_call_cannot_be_repeated_smaller_on_another_task(app, model, shop):
    app.apply_crew()
    model.set_replies(billing=[build_refund_call(120), "That was declined.", build_refund_call(49)])
    task = app.submit_and_wait(**build_submission("A1"))
    decide_approval(app, wait_for_pending_approval(app, task), "reject")
    app.wait_for_task(task, status="resolved")
    assert app.submit_and_wait(**build_submission("A1"))["waiting_for"] == "approval"
    assert not shop.writes


def test_calls_on_two_workers_count_together(app, shop):
    app.apply_crew()
    app.stop_worker()
    app.submit_task(**build_submission("A1"))
    first_worker = ManualWorker().claim_tasks()
    second_task = app.submit_task(**build_submission("A1"))
    second_worker = ManualWorker().claim_tasks()
    first_worker.run_step()
    second_worker.run_step()
    assert app.get_task(second_task)["waiting_for"] == "approval"


def test_read_with_an_approval_rule_counts_too(app, model):
    app.apply_crew(tools={"get_account": {"approval": "account == 'A9'"}})
    model.set_replies(billing=reply_by_turn(build_tool_call("get_account"), "You are on Pro."))
    assert [app.submit_and_wait(**build_submission("A1"))["status"] for _ in range(2)] == ["resolved", "waiting"]


def test_tool_that_never_needs_approval_is_not_counted(app, shop):
    app.apply_crew(tools=build_refund_tool_settings(approval="never"))
    assert [app.submit_and_wait(**build_submission("A1", "ann"))["status"] for _ in range(2)] == ["resolved"] * 2
