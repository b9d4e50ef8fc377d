"""The interface through which a script reads one request to the scripted model.

A script is a function that returns an agent's answer. It runs from the start on every request: `turn.call_tool` returns
the result that the conversation already contains, or raises `PendingToolCallError` to request the call.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from crews.providers.messages import Json


@dataclass
class PendingToolCallError(Exception):
    """Raised to end a script's run when it needs a tool result that the conversation does not contain yet."""

    name: str
    arguments: Json
    note: str | None = None


@dataclass
class ToolCallFailedError(Exception):
    name: str
    error_message: str


def extract_tag_contents(tag: str, text: str) -> list[str]:
    return re.findall(rf"<{tag}>\n(.*?)\n</{tag}>", text, re.DOTALL)


def format_verdict(approved: bool, feedback: str) -> str:
    return json.dumps({"verdict": "approve" if approved else "revise", "feedback": feedback})


class ScriptTurn:
    def __init__(self, body: Json) -> None:
        messages = body["messages"]
        self.system_prompt: str = messages[0]["content"]
        self.user_text = "\n\n".join(str(message["content"]) for message in messages if message["role"] == "user")
        self.request = next(reversed(extract_tag_contents("request", self.user_text)), self.user_text)
        self.tools = {tool["function"]["name"] for tool in body.get("tools", [])}
        tool_names = {
            call["id"]: call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()
        }
        # Tool results before the requester's latest message belong to an earlier request.
        latest_request_index = max((index for index, message in enumerate(messages) if _is_request(message)), default=0)
        self.is_follow_up = len(extract_tag_contents("request", self.user_text)) > 1
        self._results = [
            (tool_names[message["tool_call_id"]], message["content"])
            for message in messages[latest_request_index:]
            if message["role"] == "tool"
        ]

    @property
    def title(self) -> str:
        return " ".join(self.request.split())[:200]

    @property
    def original_request(self) -> str:
        """The parent's request on a subtask, and otherwise this task's request."""
        return " ".join(next(iter(extract_tag_contents("text", self.user_text)), self.request).split())

    def get_stage_result(self, stage: str) -> str:
        results = [
            handoff
            for handoff in extract_tag_contents("handoff", self.user_text)
            if handoff.startswith(f"Result of the stage “{stage}”")
        ]
        return results[-1].partition("\n")[2]

    @property
    def has_handoff(self) -> bool:
        return bool(extract_tag_contents("handoff", self.user_text))

    def matches_request(self, pattern: str) -> bool:
        return re.search(rf"\b(?:{pattern})", self.request, re.IGNORECASE) is not None

    def parse_destinations(self) -> dict[str, str]:
        """Return the router's destinations or an agent's teammates, each with its `handles` text."""
        return dict(re.findall(r"^- ([^\s:]+): (.+)$", self.system_prompt, re.MULTILINE))

    def call_tool(self, name: str, /, note: str | None = None, **arguments: Any) -> Any:
        """Return the result of the tool `name`.

        `note` is the text that accompanies the call, which an approver reads.
        """
        content = self._get_tool_result(name, arguments, note)
        try:
            return json.loads(content)
        except ValueError:
            return content

    def search_knowledge(self, query: str) -> list[Json]:
        """Return the passages that match `query`, or an empty list if the agent has no knowledge."""
        content = (
            self._get_tool_result("search_knowledge", {"query": query}) if "search_knowledge" in self.tools else ""
        )
        return [json.loads(line) for line in content.split("\n") if line.startswith("{")]

    def _get_tool_result(self, name: str, arguments: Json, note: str | None = None) -> str:
        """Consume the next recorded result of the tool `name`. Raise `PendingToolCallError` if there is none."""
        tool_result = next((result for result in self._results if result[0] == name), None)
        if tool_result is None:
            raise PendingToolCallError(name, arguments, note)
        self._results.remove(tool_result)
        if tool_result[1].startswith('{"error"'):  # how the client marks a failure in this protocol
            raise ToolCallFailedError(name, extract_tag_contents("tool_error", json.loads(tool_result[1])["error"])[0])
        return next(iter(extract_tag_contents("tool_result", tool_result[1])), str(tool_result[1]))

    def delegate_task(self, agent: str, reason: str, summary: str, **data: Any) -> NoReturn:
        self.call_tool("delegate_task", agent=agent, reason=reason, summary=summary, data=data)
        self.escalate_task(reason, summary)

    def escalate_task(self, reason: str, summary: str) -> NoReturn:
        raise PendingToolCallError("escalate", {"reason": reason, "summary": summary})


def _is_request(message: Json) -> bool:
    return message["role"] == "user" and "<request>\n" in str(message["content"])


Script = Callable[[ScriptTurn], str]
