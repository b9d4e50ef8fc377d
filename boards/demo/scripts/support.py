"""The scripts of the agents in examples/support."""

from boards.demo.scripts import common
from boards.demo.turn import Script, ScriptTurn


def run_technical_agent(turn: ScriptTurn) -> str:
    status = turn.call_tool("get_status")
    if outage_answer := common.describe_known_outage(turn, status):
        return outage_answer
    if turn.matches_request("invoice|pay|charge|refund") and not turn.has_handoff:
        summary = "Payments are working for other customers, so the cause is likely in this account."
        turn.delegate_task("billing", "No technical fault found.", summary, payments=status["payments"])
    if answer := common.find_help_answer(turn):
        return answer
    bug = turn.call_tool("report_bug", title=turn.title)
    return f"Thank you for telling us. It isn't a known problem, so I have filed it with our engineers as {bug['id']}."


def run_billing_agent(turn: ScriptTurn) -> str:
    if (account := common.fetch_account(turn)) is None:
        return common.build_missing_account_answer(turn)
    if turn.matches_request(common.REFUND_PATTERN):
        return common.issue_refund(turn, account)
    unpaid = next((invoice for invoice in account["invoices"] if invoice["status"] == "unpaid"), None)
    if unpaid and turn.matches_request("pay"):
        turn.call_tool("send_payment_link", invoice=unpaid["id"])
        return (
            f"Invoice {unpaid['id']} (${unpaid['amount']}) can't be paid because the card on file is "
            f"**{account['card']}**. I have e-mailed you a link to pay it by another card. Nothing was charged twice."
        )
    return (
        not turn.matches_request("invoice|bill") and common.find_help_answer(turn)
    ) or common.describe_latest_invoice(account)


def run_escalation_agent(turn: ScriptTurn) -> str:
    account = common.fetch_account(turn)
    facts = f"They are on the {account['plan']} plan." if account else "The request names no known account."
    turn.escalate_task("This needs a decision that only a person should make.", f"{facts} They wrote: {turn.title}")


AGENTS: dict[str, Script] = {
    "technical": run_technical_agent,
    "billing": run_billing_agent,
    "escalation": run_escalation_agent,
}
