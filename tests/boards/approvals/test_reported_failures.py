"""A write whose reply reports a failure under status 200, from the model's call to the ledger."""

import pytest

from tests.boards.evaluations.fixture import EvaluationFixture
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.model import build_tool_call


@pytest.mark.parametrize(("error", "status"), [("card_expired", "failed"), ("internal_error", "unknown")])
def test_write_that_reports_a_failure_is_not_done(app, model, shop, error, status):
    app.apply_crew(tools={"issue_refund": {"fields": ["id", "amount"]}})
    shop.set_replies(POST={"success": False, "id": None, "error": error})
    model.set_replies(billing=[build_tool_call("issue_refund", amount=5), "Sorry, that did not work."])
    [write] = app.list_task_items(app.submit_and_wait(to="billing", attributes=CUSTOMER_ATTRIBUTES), "writes")
    assert (write["status"], error in write["result"], len(shop.writes)) == (status, True, 1)


def test_recorded_reply_that_reports_a_failure_is_an_error_in_an_evaluation_too(app, model):
    app.apply_crew()
    model.set_replies(billing=[build_tool_call("issue_refund", amount=5), "Sorry, that did not work."])
    recorded = [{"tool": "issue_refund", "result": {"success": False, "error": "card_expired"}}]
    evaluations = EvaluationFixture(app, None)
    evaluations.wait_for_evaluation(
        evaluations.start_evaluation(
            [{"message": "Refund me.", "to": "billing", "attributes": CUSTOMER_ATTRIBUTES, "recorded": recorded}]
        )
    )
    assert "reports a failure" in str(model.requests)
