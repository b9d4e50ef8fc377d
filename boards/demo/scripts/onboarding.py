"""The scripts of the agents in examples/onboarding."""

from boards.demo.turn import Script, ScriptTurn
from crews.providers.messages import Json

_SUBTASK_MESSAGES = {
    "hr": "Make the new colleague's record, with benefits.",
    "it": "Order the new colleague's accounts and licences.",
    "facilities": "Order the new colleague's desk and laptop.",
}


def build_onboarding_subtasks(turn: ScriptTurn) -> list[Json]:
    """Return the subtasks that the router creates for a request about a new employee, or an empty list."""
    if not turn.matches_request(r"new (team member|colleague|hire|employee|starter)|onboard|join"):
        return []
    return [
        {"agent": agent, "message": message}
        for agent, message in _SUBTASK_MESSAGES.items()
        if agent in turn.parse_destinations()
    ]


def _build_order_script(tool: str, outcome: str) -> Script:
    return lambda turn: f"{outcome}: {turn.call_tool(tool, details=turn.title)['id']}."


AGENTS: dict[str, Script] = {
    "hr": _build_order_script("add_employee", "The staff record is ready"),
    "it": _build_order_script("order_access", "Access is ordered, and will work by tomorrow"),
    "facilities": _build_order_script("order_workplace", "The equipment is ordered"),
}
