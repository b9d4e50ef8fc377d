"""The write ledger: intent records, idempotency keys, retries, unknown outcomes and the write switch."""

import pytest

from tests.support.loopback import BlockedResponse, build_status_response, find_free_port, wait_until
from tests.support.model import build_tool_call, reply_by_turn
from tests.support.tasks import (
    BILLING_SUBMISSION,
    build_refund_call,
    build_refund_tool_settings,
    freeze_clock,
    get_refund_amounts,
    get_statuses,
    wait_for_reason_code,
)

SUCCESS_REPLY = {"refunded": True}


@pytest.fixture(autouse=True)
def script_refund(model):
    model.set_replies(billing=reply_by_turn(build_refund_call(), "Finished."))


def settle_write(app, task, happened, client=None, expect=None):
    (write,) = app.list_task_items(task, "writes")
    path = f"tasks/{task['id']}/writes/{write['id']}/settle/"
    return (client or app).post(path, {"happened": happened}, expect=expect)


def start_blocked_write(app, shop, reply):
    blocked_response = BlockedResponse(reply)
    shop.set_replies(POST=[blocked_response, SUCCESS_REPLY])
    task = app.submit_task(**BILLING_SUBMISSION)
    wait_until(lambda: blocked_response.waiter_count)
    return task, blocked_response


def start_write_in_backoff(app, shop, status_code):
    freeze_clock(app)
    shop.set_replies(POST=[build_status_response(status_code), SUCCESS_REPLY])
    return wait_for_reason_code(app, app.submit_task(**BILLING_SUBMISSION), "backoff")


def test_intent_is_in_the_ledger_before_the_reply_and_its_id_is_the_key(app, shop):
    app.apply_crew()
    task, blocked_response = start_blocked_write(app, shop, SUCCESS_REPLY)
    (write,) = app.list_task_items(task, "writes")
    assert (write["status"], write["id"]) == ("sending", shop.writes[0].headers["Idempotency-Key"])
    settle_write(app, task, False, expect=409)

    blocked_response.release()
    app.wait_for_task(task, answer="Finished.")
    assert get_statuses(app, task) == ["done"]


@pytest.mark.parametrize(("happened", "expected_tag"), [(True, "<tool_result>"), (False, "<tool_error>")])
def test_timed_out_write_is_escalated_and_settled_manually(app, model, shop, happened, expected_tag):
    app.apply_crew(tools=build_refund_tool_settings(timeout=0.5))
    shop.set_replies(POST=BlockedResponse(SUCCESS_REPLY))
    task = app.submit_and_wait(**BILLING_SUBMISSION)
    assert (task["waiting_for"], task["reason"]["code"]) == ("person", "outcome_unknown")
    app.post_task_action(task, "retry", expect=409)
    settle_write(app, task, happened, app.create_client("viewer", "support"), expect=403)

    assert settle_write(app, task, happened)["settled_by"] == "admin"
    app.wait_for_task(task, answer="Finished.")
    settle_write(app, task, happened)
    settle_write(app, task, not happened, expect=409)
    assert expected_tag in model.requests[-1].results[0]
    assert get_refund_amounts(shop) == [20]


@pytest.mark.parametrize("actions", [("cancel", "retry"), ("cancel", "reopen"), ("reassign",), ("take", "reassign")])
def test_no_human_action_bypasses_an_unknown_outcome(app, model, shop, actions):
    app.apply_crew()
    shop.set_replies(POST=build_status_response(500))
    task = app.submit_and_wait(**BILLING_SUBMISSION)
    for action in actions:
        app.post_task_action(task, action, **({"to": "billing"} if action == "reassign" else {}))
    wait_for_reason_code(app, task, "outcome_unknown")
    assert (get_refund_amounts(shop), len(model.requests)) == ([20], 1)


@pytest.mark.parametrize(
    "first_reply", [BlockedResponse(SUCCESS_REPLY), build_status_response(503)], ids=["timeout", "error"]
)
def test_idempotent_write_is_sent_again_under_the_same_key(app, shop, first_reply):
    app.apply_crew(tools=build_refund_tool_settings(idempotent=True, timeout=1))
    shop.set_replies(POST=[first_reply, SUCCESS_REPLY])
    task = app.submit_task(**BILLING_SUBMISSION)
    app.wait_with_clock_advance(task, answer="Finished.")
    assert len(shop.writes) >= 2
    assert len({request.headers["Idempotency-Key"] for request in shop.writes}) == 1
    assert get_statuses(app, task) == ["done"]


@pytest.mark.parametrize(
    ("replies", "attempt_count"),
    [([build_status_response(500)], 5), ([build_status_response(500), build_status_response(400)], 2)],
)
def test_idempotent_write_that_is_never_confirmed_ends_unknown(app, shop, replies, attempt_count):
    app.apply_crew(tools=build_refund_tool_settings(idempotent=True))
    shop.set_replies(POST=replies)
    task = app.wait_with_clock_advance(app.submit_task(**BILLING_SUBMISSION), waiting_for="person")
    assert (task["reason"]["code"], len(shop.writes)) == ("outcome_unknown", attempt_count)


def test_write_is_not_retried_after_the_idempotency_key_ttl(app, shop):
    app.apply_crew(tools=build_refund_tool_settings(idempotent=True))
    task = start_write_in_backoff(app, shop, 500)
    app.advance_clock(days=1)
    wait_for_reason_code(app, task, "outcome_unknown")
    assert get_refund_amounts(shop) == [20]


def test_rate_limited_write_is_retried(app, shop):
    app.apply_crew()
    task = start_write_in_backoff(app, shop, 429)
    app.wait_with_clock_advance(task, answer="Finished.")
    assert [(write["status"], write["tries"]) for write in app.list_task_items(task, "writes")] == [("done", 2)]


def test_write_retry_honours_retry_after(app, shop):
    app.apply_crew()
    freeze_clock(app)
    shop.set_replies(POST=[build_status_response(429, Retry_After=600), SUCCESS_REPLY])
    task = wait_for_reason_code(app, app.submit_task(**BILLING_SUBMISSION), "backoff")

    app.advance_clock(seconds=590)
    app.submit_and_wait(to="general")  # ensures that the scheduler has run since
    assert [write["tries"] for write in app.list_task_items(task, "writes")] == [1]
    app.advance_clock(seconds=20)
    app.wait_for_task(task, answer="Finished.")


def test_write_that_cannot_connect_ends_as_a_tool_error(app, model):
    unreachable_url = f"http://127.0.0.1:{find_free_port()}/accounts/{{account}}/refunds"
    app.apply_crew(tools=build_refund_tool_settings(http={"url": unreachable_url}))
    task = app.submit_task(**BILLING_SUBMISSION)
    app.wait_with_clock_advance(task, answer="Finished.")
    assert get_statuses(app, task) == ["failed"]
    assert "<tool_error>" in model.requests[-1].results[0]


def test_failed_write_may_be_repeated_without_approval(app, model, shop):
    app.apply_crew(tools=build_refund_tool_settings(approval="never"))
    model.set_replies(billing=[build_refund_call(), build_refund_call(), "Finished."])
    shop.set_replies(POST=[build_status_response(422), SUCCESS_REPLY])
    assert get_statuses(app, app.submit_and_wait(**BILLING_SUBMISSION)) == ["failed", "done"]


@pytest.mark.parametrize(
    "change",
    [
        {"tools": build_refund_tool_settings(approval="always")},
        {"agents": {"billing": {"tools": []}}},
        {"agents": {"billing": None}},
    ],
    ids=["approval tightened", "tool withdrawn", "agent removed"],
)
def test_crew_change_stops_write_retries(app, shop, change):
    app.apply_crew()
    task = start_write_in_backoff(app, shop, 429)
    app.apply_crew(**change)
    app.wait_with_clock_advance(task, status="resolved")
    assert (get_statuses(app, task), len(shop.writes)) == (["failed"], 1)


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [(SUCCESS_REPLY, "done"), (build_status_response(500), "unknown"), (build_status_response(429), "failed")],
)
def test_write_in_flight_is_left_to_finish_when_its_task_is_cancelled(app, model, shop, reply, outcome):
    app.apply_crew(tools=build_refund_tool_settings(idempotent=True))
    task, blocked_response = start_blocked_write(app, shop, reply)
    assert app.post_task_action(task, "cancel")["status"] == "cancelled"
    blocked_response.release()

    wait_until(lambda: get_statuses(app, task) == [outcome], explain=lambda: get_statuses(app, task))
    assert app.list_task_items(task, "events")[-1]["data"]["status"] == outcome
    assert (app.get_task(task)["status"], len(shop.writes), len(model.requests)) == ("cancelled", 1, 1)


@pytest.mark.parametrize(("status_code", "outcome"), [(500, "unknown"), (429, "failed")])
def test_cancellation_stops_write_retries(app, shop, status_code, outcome):
    app.apply_crew(tools=build_refund_tool_settings(idempotent=True))
    task = start_write_in_backoff(app, shop, status_code)
    app.post_task_action(task, "cancel")
    assert get_statuses(app, task) == [outcome]


def test_task_reassigned_during_a_write_waits_for_it_and_tells_the_next_agent(app, model, shop):
    app.apply_crew()
    task, blocked_response = start_blocked_write(app, shop, SUCCESS_REPLY)
    app.post_task_action(task, "reassign", to="general")
    wait_for_reason_code(app, task, "write_in_flight")
    blocked_response.release()

    app.wait_for_task(task, status="resolved")
    (request,) = model.get_requests("general")
    assert "already been made" in request.text
    assert '"amount": 20' in request.text


def test_write_switch_blocks_writes_immediately_but_not_reads(app, model, shop):
    app.apply_crew(agents={"billing": {"max_concurrent_tasks": 1}})
    blocked_turn = BlockedResponse(build_refund_call())
    model.set_replies(billing=[blocked_turn, build_tool_call("get_account"), "Finished."])
    write_task = app.submit_task(**BILLING_SUBMISSION)
    wait_until(lambda: blocked_turn.waiter_count)
    app.create_client("admin", "support").put("switches/", {"writes_enabled": False}, expect=403)
    app.put("switches/", {"writes_enabled": False})
    blocked_turn.release()

    assert "issue_refund" in wait_for_reason_code(app, write_task, "writes_off")["reason"]["message"]
    assert app.submit_and_wait(**BILLING_SUBMISSION)["answer"] == "Finished."
    assert [request.method for request in shop.received] == ["GET"]
    app.put("switches/", {"writes_enabled": True})
    app.wait_for_task(write_task, answer="Finished.")
    assert get_refund_amounts(shop) == [20]


def test_write_switch_blocks_a_retry(app, shop):
    app.apply_crew()
    task = start_write_in_backoff(app, shop, 429)
    app.put("switches/", {"writes_enabled": False})
    app.advance_clock(minutes=1)
    wait_for_reason_code(app, task, "writes_off")
    assert len(shop.writes) == 1


def test_tool_stage_is_retried_with_the_same_idempotency_key(app, shop):
    stage = {"tool": "issue_refund", "arguments": {"amount": 20}}
    app.apply_crew(
        tools=build_refund_tool_settings(idempotent=True),
        workflows={"pay": {"handles": "Paying.", "stages": {"send": stage}}},
    )
    shop.set_replies(POST=[build_status_response(503), SUCCESS_REPLY])
    app.wait_with_clock_advance(app.submit_task(**BILLING_SUBMISSION | {"to": "pay"}), status="resolved")
    first_key, second_key = (request.headers["Idempotency-Key"] for request in shop.writes)
    assert first_key == second_key
