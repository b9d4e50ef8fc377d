"""Helpers shared by the tests of tasks."""

from datetime import timedelta

from django.utils import timezone

from boards.engine.commit.writer import writer
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.loopback import wait_until
from tests.support.model import build_tool_call

BILLING_SUBMISSION = {"to": "billing", "attributes": CUSTOMER_ATTRIBUTES}


def build_refund_call(amount=20, invoice="I-1", **fields):
    return build_tool_call("issue_refund", invoice=invoice, amount=amount, **fields)


def build_refund_tool_settings(**settings):
    return {"issue_refund": settings}


def get_refund_amounts(shop):
    return [write.body.get("amount") for write in shop.writes]


def get_statuses(app, task, resource="writes"):
    return [item["status"] for item in app.list_task_items(task, resource)]


def wait_for_pending_approval(app, task):
    (approval,) = wait_until(lambda: app.get(f"approvals/?task={task['id']}&status=pending")["results"])
    return approval


def decide_approval(client, approval, verdict, expect=None, **body):
    return client.post(f"approvals/{approval['id']}/{verdict}/", body, expect=expect)


def wait_for_reason_code(app, task, code):
    return app.wait_for_task(task, lambda current: current["reason"] and current["reason"]["code"] == code)


def freeze_clock(app):
    """Stop the engine's clock, so that only `app.advance_clock` ends a backoff, however slowly the test runs."""
    frozen_time = timezone.now() + timedelta(minutes=5)  # ahead, since REST reads a queue block's end by the real clock
    writer.committer.clock = lambda: frozen_time + app._clock_offset
