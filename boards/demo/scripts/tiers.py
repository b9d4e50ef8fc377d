"""The scripts of the agents in examples/tiers."""

from boards.demo.matching import find_best_match
from boards.demo.scripts import common
from boards.demo.turn import Script, ScriptTurn


def run_front_desk_agent(turn: ScriptTurn) -> str:
    if specialist := find_best_match(turn.request, turn.parse_destinations()):
        turn.delegate_task(specialist, "This needs a specialist.", "It is not a question for the help centre.")
    return common.run_default_agent(turn)


def run_billing_tier_agent(turn: ScriptTurn) -> str:
    if turn.matches_request(common.REFUND_PATTERN):
        turn.escalate_task("Only a person may give money back.", f"They wrote: {turn.title}")
    account = common.fetch_account(turn)
    return common.describe_latest_invoice(account) if account else common.build_missing_account_answer(turn)


def run_technical_tier_agent(turn: ScriptTurn) -> str:
    return common.describe_known_outage(turn, turn.call_tool("get_status")) or turn.escalate_task(
        "This is no fault that we know of.", "The service's status shows nothing that explains it."
    )


AGENTS: dict[str, Script] = {
    "front_desk": run_front_desk_agent,
    "billing": run_billing_tier_agent,
    "technical": run_technical_tier_agent,
}
