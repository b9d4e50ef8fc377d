"""A restored task must not repeat an external effect that happened after the backup."""

import pytest
from django.test import override_settings

from boards.notifications.services import get_due_recipients
from tests.support.loopback import BlockedResponse, wait_until
from tests.support.model import build_tool_call, reply_by_turn
from tests.support.tasks import (
    BILLING_SUBMISSION,
    build_refund_call,
    build_refund_tool_settings,
    decide_approval,
    get_refund_amounts,
    get_statuses,
    wait_for_pending_approval,
    wait_for_reason_code,
)


@pytest.fixture
def take_backup(crewboard, tmp_path):
    return lambda: crewboard("backup", tmp_path / "yesterday", "--json").json


@pytest.fixture
def restore_installation(app, crewboard, wipe_installation, tmp_path):
    def restore_installation():
        wipe_installation()
        report = crewboard("restore", tmp_path / "yesterday", "--json").json
        assert app.get("switches/") == {"writes_enabled": False, "paused": True}
        app.start_worker()
        return report

    return restore_installation


def resume_work(app):
    app.put("switches/", {"writes_enabled": True, "paused": False})


def test_task_refunded_since_the_backup_needs_approval_though_its_tool_never_does(
    app, model, shop, take_backup, restore_installation
):
    app.apply_crew(tools=build_refund_tool_settings(approval="never"))
    model.set_replies(billing=(blocked_response := BlockedResponse(reply_by_turn(build_refund_call(), "Refunded."))))
    task = app.wait_for_task(app.submit_task(**BILLING_SUBMISSION), status="running")
    take_backup()
    blocked_response.release()
    app.wait_for_task(task, answer="Refunded.")

    restore_installation()
    assert wait_for_reason_code(app, task, "paused")["status"] == "queued"
    resume_work(app)
    assert "restored from a backup" in wait_for_pending_approval(app, task)["why"]
    assert get_refund_amounts(shop) == [20]

    assert app.submit_and_wait(**BILLING_SUBMISSION)["answer"] == "Refunded."  # a new task needs no approval
    decide_approval(app, wait_for_pending_approval(app, task), "approve")
    app.wait_for_task(task, answer="Refunded.")
    assert get_refund_amounts(shop) == [20, 20, 20]


@pytest.mark.parametrize("was_approved", [False, True])
def test_approval_from_before_the_backup_is_void(app, model, shop, take_backup, restore_installation, was_approved):
    app.apply_crew()
    model.set_replies(billing=reply_by_turn(build_refund_call(80), "Refunded."))
    old_approval = wait_for_pending_approval(app, task := app.submit_and_wait(**BILLING_SUBMISSION))
    app.put("switches/", {"writes_enabled": True, "paused": True})
    if was_approved:
        decide_approval(app, old_approval, "approve")
    take_backup()

    restore_installation()
    assert get_statuses(app, task, "approvals") == ["void"]
    decide_approval(app, old_approval, "approve", expect=409)
    resume_work(app)
    assert wait_for_pending_approval(app, task)["id"] != old_approval["id"]
    assert shop.writes == []


def test_draft_is_offered_again(app, model, take_backup, restore_installation):
    app.apply_crew(approve_answers=True)
    model.set_replies(general="Hello.")
    task = app.submit_and_wait(to="general")
    take_backup()
    restore_installation()
    resume_work(app)
    decide_approval(app, wait_for_pending_approval(app, task), "approve")
    app.wait_for_task(task, answer="Hello.")


def test_write_in_flight_is_escalated_even_if_it_is_idempotent(app, model, shop, take_backup, restore_installation):
    app.apply_crew(tools=build_refund_tool_settings(approval="never", idempotent=True))
    model.set_replies(billing=reply_by_turn(build_refund_call(), "Refunded."))
    shop.set_replies(POST=(blocked_response := BlockedResponse({})))
    task = app.submit_task(**BILLING_SUBMISSION)
    wait_until(lambda: shop.writes)
    take_backup()
    blocked_response.release()

    restore_installation()
    resume_work(app)
    wait_for_reason_code(app, task, "outcome_unknown")
    assert (get_statuses(app, task), len(shop.writes)) == (["unknown"], 1)


def test_finished_task_that_is_retried_and_its_new_subtask_need_approval(
    app, model, shop, take_backup, restore_installation
):
    app.apply_crew(tools=build_refund_tool_settings(approval="never"))
    app.put("switches/", {"writes_enabled": True, "paused": True})
    app.post_task_action(task := app.submit_task(**BILLING_SUBMISSION | {"to": "general"}), "cancel")
    take_backup()

    restore_installation()
    resume_work(app)
    model.set_replies(
        general=build_tool_call("create_subtasks", subtasks=[{"agent": "billing", "message": "Refund."}]),
        billing=build_refund_call(),
    )
    app.post_task_action(task, "retry")
    (child,) = app.wait_for_task(task, lambda current: current["subtasks"])["subtasks"]
    assert "restored from a backup" in wait_for_pending_approval(app, {"id": child})["why"]
    assert shop.writes == []


def test_pending_delivery_waits_until_someone_sends_it(app, take_backup, restore_installation):
    app.apply_crew()
    with override_settings(CREWBOARD_PRIVATE_WEBHOOKS=True):
        webhook = app.post("webhooks/", {"url": "http://127.0.0.1/hook", "events": ["card.resolved"]})
    app.submit_and_wait(to="general")
    take_backup()

    assert (restore_installation()["held_deliveries"], get_due_recipients()) == (1, set())
    (delivery,) = app.get(f"webhooks/{webhook['id']}/deliveries/")["results"]
    assert "restore" in delivery["result"]
    app.post(f"deliveries/{delivery['id']}/redeliver/")
    assert len(get_due_recipients()) == 1
