"""A blocked queue does not block the others."""

from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.loopback import build_status_response
from tests.support.model import build_classifier_reply


def test_classifier_outage_blocks_no_lookup_or_workflow(app, model):
    lookups = {"plan": {"handles": "My plan.", "tool": "get_account", "answer": "You are on {plan}."}}
    workflows = {"main": {"handles": "All.", "stages": {"only": {"agent": "billing", "task": "Do it."}}}}
    app.apply_crew(lookups=lookups, workflows=workflows)
    model.set_replies(router=build_status_response(401))
    unrouted = app.wait_for_task(app.submit_task(), lambda task: task["reason"]["code"] == "provider_down")

    assert app.submit_and_wait(to="plan", attributes=CUSTOMER_ATTRIBUTES)["answer"] == "You are on pro."
    assert app.submit_and_wait(to="main")["status"] == "resolved"

    model.set_replies(router=build_classifier_reply("general"))
    app.wait_with_clock_advance(unrouted, status="resolved")
