"""Script steps that several examples share."""

import re

from boards.demo.matching import find_best_match
from boards.demo.turn import ScriptTurn, ToolCallFailedError
from crews.providers.messages import Json

REFUND_PATTERN = "refund|money back|charged twice|double charge"


def run_default_agent(turn: ScriptTurn) -> str:
    """Answer from knowledge, delegate, or give a stock reply. Used when no specific script applies."""
    if answer := find_help_answer(turn):
        return answer
    if not turn.has_handoff and (teammate := find_best_match(turn.request, turn.parse_destinations())):
        turn.delegate_task(teammate, "This is nearer to what they handle.", "I found nothing on it myself.")
    return (
        "Thanks for writing. I am the demo's scripted model, and have no lines for this one. Try asking about an "
        "invoice, a refund, a bug or a password, or start the demo with a provider's key to hear from a real model."
    )


def find_help_answer(turn: ScriptTurn) -> str | None:
    """Return an answer from the help article whose title best matches the request, or None.

    The title must share a word with the request, because a search returns passages even if none is relevant.
    """
    articles = {
        passage["source"].rpartition(" › ")[2]: passage["text"] for passage in turn.search_knowledge(turn.title)
    }
    title = find_best_match(turn.title, {title: title for title in articles})
    return title and f"{articles[title]}\n\nFrom our help centre: *{title}*."


def describe_known_outage(turn: ScriptTurn, status: dict[str, str]) -> str | None:
    part = find_best_match(turn.request, {part: part for part, state in status.items() if state != "working"})
    return part and f"That one is ours: {part} are {status[part]} just now. Nothing is lost, and we are working on it."


def fetch_account(turn: ScriptTurn) -> Json | None:
    """Return the requester's account, or None if the request names no account that the shop knows."""
    try:
        account: Json = turn.call_tool("get_account")
    except ToolCallFailedError as error:
        if "accountId" in error.error_message or "no such account" in error.error_message:
            return None
        raise
    return account


def build_missing_account_answer(turn: ScriptTurn) -> str:
    hint = (
        "This request came with no account that I know, so I can't see or change yours. To watch me do that in this "
        "demo, send it again with the attribute `user.accountId` set to `harbor`, `orchard`, `summit` or `meadow`."
    )
    return "\n\n".join(filter(None, [find_help_answer(turn), hint]))


def issue_refund(turn: ScriptTurn, account: Json) -> str:
    invoices = account["invoices"]
    named_invoices = [invoice for invoice in invoices if invoice["id"] in turn.request]
    invoice = next((candidate for candidate in named_invoices or invoices if candidate["status"] == "paid"), None)
    if invoice is None or invoice["refunded"] >= invoice["amount"]:
        return "I looked at your invoices, and there is no payment left to refund on that one."
    amount_match = re.search(r"\$(\d{1,6}(?:\.\d\d)?)", turn.request)
    amount = float(amount_match[1]) if amount_match else invoice["amount"] - invoice["refunded"]
    note = f"Invoice {invoice['id']}, for {invoice['for']}, was paid in full. They ask for ${amount:g} back."
    try:
        turn.call_tool("issue_refund", note, invoice=invoice["id"], amount=amount, reason=turn.title)
    except ToolCallFailedError as error:
        if "reject" not in error.error_message.lower():
            raise
        return f"A colleague looked at this, and I'm sorry to say that we can't refund invoice {invoice['id']}."
    return (
        f"I have refunded **${amount:g}** of invoice {invoice['id']}. It will reach your card within five working days."
    )


def describe_latest_invoice(account: Json) -> str:
    invoice = account["invoices"][0]
    return (
        f"You are on the {account['plan']} plan. Your latest invoice is {invoice['id']}, for {invoice['for']}: "
        f"${invoice['amount']:,}, and it is **{invoice['status']}**."
    )
