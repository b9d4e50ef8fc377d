"""The scripts of the agents in examples/assistant."""

import re

from boards.demo.scripts import common
from boards.demo.turn import Script, ScriptTurn
from crews.providers.messages import Json


def run_assistant_agent(turn: ScriptTurn) -> str:
    if not turn.matches_request(f"{common.REFUND_PATTERN}|seat|invoice|charge|plan"):
        return common.find_help_answer(turn) or f"Our help centre has nothing on this. {_create_ticket(turn)}"
    if (account := common.fetch_account(turn)) is None:
        return common.build_missing_account_answer(turn)
    if turn.matches_request(common.REFUND_PATTERN):
        return common.issue_refund(turn, account)
    if number := re.search(r"\b(\d{1,4}) (?:\w+ )?seat", turn.request, re.IGNORECASE):
        return _change_seats(turn, account, int(number[1]))
    return common.describe_latest_invoice(account)


def _change_seats(turn: ScriptTurn, account: Json, number: int) -> str:
    seats = number
    if turn.matches_request("add|more|extra"):
        seats = account["seats"] + number
    elif turn.matches_request("remove|fewer|drop"):
        seats = account["seats"] - number
    if not 1 <= seats <= account["seat_limit"]:
        allowed = f"The {account['plan']} plan has 1 to {account['seat_limit']} seats"
        return f"{allowed}, so I can't set {seats}. {_create_ticket(turn)}"
    turn.call_tool("change_seats", seats=seats)
    return f"Done: you now have **{seats} seats**, where you had {account['seats']}."


def _create_ticket(turn: ScriptTurn) -> str:
    return f"I have opened {turn.call_tool('create_ticket', title=turn.title)['id']}, and our team will write to you."


AGENTS: dict[str, Script] = {"assistant": run_assistant_agent}
