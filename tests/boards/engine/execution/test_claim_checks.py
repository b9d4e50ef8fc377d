"""Text for the requester claims no action that the ledger doesn't back."""

import pytest

from boards.approvals.choices import WriteStatus
from boards.approvals.models import Write
from boards.cards.models.task import Task
from boards.cards.models.tree import TaskTree
from boards.engine.execution.agent.claim_checks import describe_ledger
from crews.common import exact_json
from tests.support.loopback import build_status_response
from tests.support.model import build_tool_call, build_verdict_reply, reply_by_turn
from tests.support.tasks import BILLING_SUBMISSION, build_refund_call, decide_approval, wait_for_pending_approval

FALSE_CLAIM = "I have refunded $120."
CORRECTION = "I can't refund that."


@pytest.fixture
def strict_judge(model):
    model.set_replies(
        claim_judge=lambda request: build_verdict_reply(
            CORRECTION in request.text.rpartition("<text>")[2], "No refund."
        )
    )


@pytest.mark.usefixtures("strict_judge")
class TestFalseClaim:
    def test_after_a_rejected_call_goes_back_to_the_agent(self, app, model):
        app.apply_crew()
        model.set_replies(billing=[build_refund_call(120), FALSE_CLAIM, CORRECTION])
        task = app.submit_and_wait(**BILLING_SUBMISSION)
        decide_approval(app, wait_for_pending_approval(app, task), "reject")

        app.wait_for_task(task, answer=CORRECTION)
        assert "failed, so it did not happen: issue_refund" in model.claim_checks[0].text
        assert "claims an action that no tool has carried out" in model.requests[-1].text

    def test_after_a_failed_call_is_judged_in_any_words(self, app, model, shop):
        app.apply_crew()
        shop.set_replies(POST=build_status_response(422))
        model.set_replies(billing=[build_refund_call(20), "Rahasi on palautettu.", CORRECTION])
        assert app.submit_and_wait(**BILLING_SUBMISSION)["answer"] == CORRECTION

    def test_of_another_amount_than_was_paid_goes_back_to_the_agent(self, app, model):
        app.apply_crew()
        model.set_replies(billing=[build_refund_call(20), FALSE_CLAIM, CORRECTION])
        assert app.submit_and_wait(**BILLING_SUBMISSION)["answer"] == CORRECTION
        assert "done: issue_refund" in model.claim_checks[0].text

    def test_is_not_backed_by_a_write_for_an_earlier_message(self, app, model):
        app.apply_crew()
        model.set_replies(
            billing=[build_refund_call(20), "I have refunded $20.", "I have refunded that one too.", CORRECTION]
        )
        task = app.submit_and_wait(**BILLING_SUBMISSION)
        app.post_task_action(task, "reply", message="Please refund the other invoice as well.")
        assert app.wait_until_finished_or_blocked(task)["answer"] == CORRECTION

    def test_with_no_call_is_escalated_if_the_agent_repeats_it(self, app, model):
        app.apply_crew()
        model.set_replies(billing=FALSE_CLAIM)
        task = app.submit_and_wait(**BILLING_SUBMISSION)
        assert (task["answer"], task["waiting_for"], task["reason"]["code"]) == (None, "person", "guardrail")

    def test_in_a_question_is_not_sent(self, app, model):
        app.apply_crew()
        model.set_replies(
            billing=[build_tool_call("ask_requester", question=f"{FALSE_CLAIM} Anything else?"), CORRECTION]
        )
        assert [line["text"] for line in app.submit_and_wait(**BILLING_SUBMISSION)["conversation"][1:]] == [CORRECTION]

    def test_passes_when_the_check_is_switched_off(self, app, model):
        app.apply_crew(check_claims=False)
        model.set_replies(billing=FALSE_CLAIM)
        assert app.submit_and_wait(**BILLING_SUBMISSION)["answer"] == FALSE_CLAIM


@pytest.mark.parametrize(
    "replies", [["You are on Pro."], [build_refund_call(20), "I have refunded $20.00 to your card."]]
)
def test_ordinary_answer_and_backed_claim_need_no_judge_call(app, model, replies):
    app.apply_crew()
    model.set_replies(billing=reply_by_turn(*replies))
    task = app.submit_and_wait(**BILLING_SUBMISSION)
    assert (task["answer"], task["usage"]["model_calls"]) == (replies[-1], len(replies))


def test_claim_that_the_judge_finds_in_a_tools_result_is_sent(app, model, shop):
    app.apply_crew(agents={"billing": {"guardrails": [{"judge": "It is polite."}]}})
    shop.set_replies(GET={"last_refund": "2027-01-02"})
    model.set_replies(
        billing=[build_tool_call("get_account"), "Your refund has been issued already.", build_verdict_reply(True)]
    )
    assert app.submit_and_wait(**BILLING_SUBMISSION)["status"] == "resolved"
    (claim_check,) = model.claim_checks
    assert "2027-01-02" in claim_check.text


def test_claim_is_not_sent_when_the_judge_gives_no_verdict(app, model):
    app.apply_crew()
    model.set_replies(billing=FALSE_CLAIM, claim_judge="Who can say?")
    task = app.submit_and_wait(**BILLING_SUBMISSION)
    assert (task["answer"], task["reason"]["code"]) == (None, "guardrail_error")


def test_ledger_shows_arguments_with_their_exact_digits_and_characters():
    arguments = '{"amount": 19.90, "name": "Zoë"}'
    task = Task()
    write = Write(tool="issue_refund", arguments=exact_json.loads(arguments), status=WriteStatus.DONE)
    TaskTree(task, writes=[write]).add_task(task)
    assert f"done: issue_refund {arguments}" in describe_ledger(task)
