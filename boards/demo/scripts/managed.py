"""The scripts of the agents in examples/managed."""

import json
import re

from boards.demo.turn import Script, ScriptTurn, extract_tag_contents, format_verdict

_CREDIT_OFFER = "To say sorry, we are giving every customer a credit."


def run_lead_agent(turn: ScriptTurn) -> str:
    if not turn.matches_request("Choose the agent"):
        return format_verdict(True, "It does what the stage asks.")
    agent = "analyst" if "“investigate”" in turn.request else "writer"
    return json.dumps({"agent": agent, "reason": "It is what they handle."})


def run_analyst_agent(turn: ScriptTurn) -> str:
    outages = [f"{part} are {state}" for part, state in turn.call_tool("get_status").items() if state != "working"]
    return f"Our checks show that {' and '.join(outages)}, and that everything else is working."


def run_writer_agent(turn: ScriptTurn) -> str:
    update = f"{turn.get_stage_result('investigate')} No data is lost, and we will write again within the hour."
    return (
        f"{update} {_CREDIT_OFFER}"
        if re.search(r"(?i)\b(free|credit|refund|discount)", turn.original_request)
        else update
    )


def run_compliance_agent(turn: ScriptTurn) -> str:
    if _CREDIT_OFFER in extract_tag_contents("text", turn.user_text)[-1]:
        return format_verdict(False, "This offers customers credit, which only a person may do.")
    return format_verdict(True, "")


AGENTS: dict[str, Script] = {
    "lead": run_lead_agent,
    "analyst": run_analyst_agent,
    "writer": run_writer_agent,
    "compliance": run_compliance_agent,
}
