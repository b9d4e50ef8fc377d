from types import SimpleNamespace

import pytest

from tests.support.browser import chromium, people  # noqa: F401
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.model import build_tool_call, combine_tool_calls, reply_by_turn


@pytest.fixture
def refund(app, model):
    """A task that waits for approval of a refund."""
    app.apply_crew()
    refund_call = combine_tool_calls(
        build_tool_call("issue_refund", invoice="I-7", amount=120), note="They were charged twice."
    )
    model.set_replies(billing=reply_by_turn(refund_call, "Your refund is **on its way**."))
    return app.submit_and_wait("Please refund I-7.", to="billing", attributes=CUSTOMER_ATTRIBUTES)


@pytest.fixture
def scene(app, model):
    """A submitter's task with a handoff, a write and a pending approval, beside another crew."""
    app.apply_crew()
    app.apply_crew(crew="sales")
    model.set_replies(
        technical=build_tool_call(
            "delegate_task", agent="billing", reason="No bug.", summary="Checked.", data={"invoice": "I-7"}
        ),
        billing=[
            build_tool_call("issue_refund", invoice="I-7", amount=5),
            build_tool_call("issue_refund", invoice="I-8", amount=90),
        ],
    )
    owner = app.create_client("submitter", "support")
    submitted = owner.submit_task("A private matter.", to="technical", attributes=CUSTOMER_ATTRIBUTES)
    task = app.wait_for_task(submitted, waiting_for="approval")
    (write,), (approval,) = app.list_task_items(task, "writes"), app.list_task_items(task, "approvals")
    ids = {"crew": "support", "agent": "general", "task": task["id"], "write": write["id"], "approval": approval["id"]}
    return SimpleNamespace(owner=owner, task=task, token=submitted["token"], ids=ids)
