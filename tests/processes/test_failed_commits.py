"""Commits that fail, because the database is unavailable or because of one task's data."""

import secrets
import threading

import pytest
from django.db import InternalError, OperationalError
from django.db.backends.base.base import BaseDatabaseWrapper

from boards.engine.commit import attempt
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.loopback import BlockedResponse, wait_until
from tests.support.model import build_tool_call, reply_by_turn


def fail_next_commit(monkeypatch, error, is_committed):
    """Make the writer's next COMMIT raise `error`, after succeeding if `is_committed`. Return the unraised errors."""
    errors, commit = [error], BaseDatabaseWrapper.commit

    def commit_and_fail(connection):
        should_fail = errors and threading.current_thread().name == "writer"
        if is_committed or not should_fail:
            commit(connection)
        if should_fail:
            raise errors.pop()

    monkeypatch.setattr(BaseDatabaseWrapper, "commit", commit_and_fail)
    return errors


@pytest.mark.parametrize(
    ("error", "is_committed"),
    [
        (OperationalError("the connection was lost"), False),
        (OperationalError("the connection was lost"), True),
        (InternalError("terminating connection due to idle-in-transaction timeout"), False),
    ],
)
def test_writes_outcome_is_recorded_once_though_its_commit_fails(app, model, shop, monkeypatch, error, is_committed):
    app.apply_crew()
    model.set_replies(billing=reply_by_turn(build_tool_call("issue_refund", invoice="I-1", amount=20), "Refunded."))
    shop.set_replies(POST=(blocked := BlockedResponse({"refunded": True})))
    task = app.submit_task(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    wait_until(lambda: blocked.waiter_count)
    unraised_errors = fail_next_commit(monkeypatch, error, is_committed)
    blocked.release()

    assert app.wait_until_finished_or_blocked(task)["answer"] == "Refunded."
    assert not unraised_errors
    assert [step["kind"] for step in app.list_task_items(task, "steps")].count("tool") == len(shop.writes) == 1


@pytest.mark.parametrize("fault", ["raises", "can't be saved"])
def test_task_that_breaks_scheduling_is_escalated_and_blocks_no_other(app, monkeypatch, fault):
    app.apply_crew()
    get_next_operation = attempt.get_next_operation

    def fail_for_bad_task(task, prediction):
        if task.request.message == "Bad.":
            if fault == "raises":
                raise ValueError
            task.seq -= 1
            task.add_event("progress", "This takes the place of an earlier event.")
        return get_next_operation(task, prediction)

    monkeypatch.setattr(attempt, "get_next_operation", fail_for_bad_task)
    tasks = app.submit_tasks({"message": text, "to": "general"} for text in ["Good.", "Good.", "Bad.", *["Good."] * 5])

    assert app.wait_until_finished_or_blocked(tasks.pop(2))["reason"]["code"] == "internal_error"
    assert {app.wait_until_finished_or_blocked(task)["status"] for task in tasks} == {"resolved"}


def test_reply_that_exceeds_a_database_limit_is_not_treated_as_an_outage(app, model):
    app.apply_crew()
    refund = build_tool_call("issue_refund", invoice="I-1", amount=20)
    refund["tool_calls"][0]["id"] = secrets.token_hex(10_000)  # too long for an index on PostgreSQL
    model.set_replies(billing=reply_by_turn(refund, "Refunded."))

    task = app.submit_and_wait(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    assert task["answer"] == "Refunded." or task["reason"]["code"] == "internal_error"
    assert app.submit_and_wait(to="general")["status"] == "resolved"
