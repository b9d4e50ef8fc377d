"""The marker that distinguishes a streamed final answer from a note that precedes a tool call."""

import re

from crews.providers.reasoning import strip_reasoning
from crews.providers.text_calls import truncate_at_possible_call

ANSWER_MARKER = "[[answer]]"
ANSWER_MARKER_INSTRUCTION = (
    f"When you write your final answer, begin it with {ANSWER_MARKER}: the requester sees all that follows, "
    "as you write it. Never write that in a reply that calls a tool."
)

_CLOSING_MARKER = "[[/answer]]"  # never requested, but some models close every tag that they open
_OPENING_MARKER_PATTERN = re.compile(re.escape(ANSWER_MARKER), re.IGNORECASE)
_ANY_MARKER_PATTERN = re.compile(f"{re.escape(ANSWER_MARKER)}|{re.escape(_CLOSING_MARKER)}", re.IGNORECASE)


def extract_answer(reply: str) -> str:
    """Return the text after the marker in `reply`, or all of `reply` if it has no marker.

    A leading note may quote the marker, so after a note the last marker is used.
    """
    return (
        _get_text_after_marker(reply)
        or strip_answer_markers(_OPENING_MARKER_PATTERN.split(reply)[-1])
        or strip_answer_markers(reply)
    )


def extract_partial_answer(partial_reply: str) -> str:
    """Return the part of `partial_reply` that is safe to stream: it excludes any start of a marker, tag or call."""
    text = _get_text_after_marker(strip_reasoning(partial_reply))
    for start in range(max(len(text) - len(_CLOSING_MARKER), 0), len(text)):
        tail = text[start:].lower()
        if ANSWER_MARKER.startswith(tail) or _CLOSING_MARKER.startswith(tail):
            return truncate_at_possible_call(text[:start])
    return truncate_at_possible_call(text)


def _get_text_after_marker(reply: str) -> str:
    return strip_answer_markers(reply) if _OPENING_MARKER_PATTERN.match(reply.lstrip()) else ""


def strip_answer_markers(text: str) -> str:
    return _ANY_MARKER_PATTERN.sub("", text).strip()
