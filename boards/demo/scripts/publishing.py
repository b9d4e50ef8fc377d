"""The scripts of the agents in examples/publishing."""

import re

from boards.demo.turn import Script, ScriptTurn, format_verdict

_UNSUPPORTED_CLAIM = "We guarantee that it will double your output."


def run_author_agent(turn: ScriptTurn) -> str:
    news = re.sub(r"(?i)^(please )?(announce|tell \w+)( that)? ", "", turn.original_request[:300]).rstrip(".!?")
    ending = (
        "Reply to this message with any questions."
        if "sent the earlier work back" in turn.user_text
        else _UNSUPPORTED_CLAIM
    )
    return f"News from Acme Projects: {news}. {ending}"


def run_reviewer_agent(turn: ScriptTurn) -> str:
    if turn.get_stage_result("draft").endswith(_UNSUPPORTED_CLAIM):
        return format_verdict(False, "We can't guarantee anyone's output. Take that out.")
    return format_verdict(True, "Accurate and plain.")


def run_publisher_agent(turn: ScriptTurn) -> str:
    text = turn.get_stage_result("draft")
    return f"Published as {turn.call_tool('publish', text=text)['id']}:\n\n> {text}"


AGENTS: dict[str, Script] = {
    "author": run_author_agent,
    "reviewer": run_reviewer_agent,
    "publisher": run_publisher_agent,
}
