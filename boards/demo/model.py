"""The scripted model: a Chat Completions endpoint that routes by shared words and runs a script for each agent."""

import asyncio
import json
import random
import re
import time
import uuid
from contextlib import suppress

from aiohttp import web
from asgiref.sync import sync_to_async

from boards.demo.matching import find_best_match
from boards.demo.scripts import SCRIPTS
from boards.demo.scripts.common import run_default_agent
from boards.demo.scripts.onboarding import build_onboarding_subtasks
from boards.demo.turn import PendingToolCallError, Script, ScriptTurn, ToolCallFailedError, format_verdict
from boards.monitoring.model_checks import TEST_TOOL
from crews.agents.answer_marker import ANSWER_MARKER
from crews.config.models import CrewVersion, get_crew_config
from crews.providers.messages import Json


class ScriptedModel:
    def __init__(self, turn_seconds: float) -> None:
        self._turn_seconds = turn_seconds

    def get_routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/chat/completions", self._handle_completion)]

    async def _handle_completion(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        turn = ScriptTurn(body)
        if identity := re.match(r"You are (.+?), an agent in the crew (.+?)\. You handle", turn.system_prompt):
            message = _run_script(await _find_script(*identity.groups()), turn)
            delay_factor = 1.0
        elif TEST_TOOL.name in turn.tools:
            message = _run_script(lambda turn: str(turn.call_tool(TEST_TOOL.name, service="billing")), turn)
            delay_factor = 0.0
        else:
            is_judge = '"verdict"' in turn.system_prompt
            message = {"content": format_verdict(True, "") if is_judge else _build_routing_response(turn)}
            delay_factor = 0.4
        await asyncio.sleep(self._turn_seconds * delay_factor * random.uniform(0.6, 1.4))
        completion = _build_completion(body, {"role": "assistant", **message})
        if body.get("stream"):
            return await self._stream_completion(request, completion)
        return web.json_response(completion)

    async def _stream_completion(self, request: web.Request, completion: Json) -> web.StreamResponse:
        (choice,) = completion.pop("choices")
        usage = completion.pop("usage")
        message = choice["message"]
        if calls := message.get("tool_calls"):
            deltas = [message | {"tool_calls": [{"index": 0, **calls[0]}]}]
        else:
            deltas = [{"content": word} for word in re.findall(r"\s*\S+", f"{ANSWER_MARKER} {message['content']}")]
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append(
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}], "usage": usage}
        )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with suppress(ConnectionResetError):  # a person took over the task, which cancels the call
            for chunk in chunks:
                await response.write(
                    f"data: {json.dumps(completion | chunk | {'object': 'chat.completion.chunk'})}\n\n".encode()
                )
                await asyncio.sleep(self._turn_seconds / 30)
        return response


@sync_to_async
def _find_script(agent_name: str, crew_name: str) -> Script:
    """Return the script for the display names in a prompt.

    Scripts are keyed by id, so that a user may rename a crew or an agent.
    """
    for config in map(get_crew_config, CrewVersion.objects.order_by("-pk").values_list("pk", flat=True)):
        spec = config.spec
        if (spec.name or spec.crew) == crew_name and (agent := config.find_destination(agent_name)):
            return SCRIPTS.get(spec.crew, {}).get(agent, run_default_agent)
    return run_default_agent


def _run_script(script: Script, turn: ScriptTurn) -> Json:
    """Run `script`, and return the assistant message: its answer, its next tool call or an escalation."""
    if turn.is_follow_up and turn.matches_request("thank") and len(turn.request) < 40:
        return {"content": "You're welcome."}
    try:
        return {"content": script(turn)}
    except PendingToolCallError as pending_call:
        if pending_call.name in turn.tools:
            return _build_tool_call_message(pending_call)
        reason = f"I need the tool {pending_call.name}, and don't have it."
    except ToolCallFailedError as error:
        reason = f"{error.name} did not go through: {error.error_message}"
    except LookupError, TypeError:  # the crew has been edited
        reason = "A tool's reply is not what my script expects."
    return _build_tool_call_message(
        PendingToolCallError("escalate", {"reason": reason, "summary": f"The request: {turn.title}"})
    )


def _build_tool_call_message(pending_call: PendingToolCallError) -> Json:
    function = {"name": pending_call.name, "arguments": json.dumps(pending_call.arguments)}
    call = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}
    return {"content": pending_call.note, "tool_calls": [call]}


def _build_routing_response(turn: ScriptTurn) -> str:
    subtasks = build_onboarding_subtasks(turn) if '"subtasks"' in turn.system_prompt else []
    priority = "high" if turn.matches_request("urgent|asap|blocked|outage") else "normal"
    destinations = {key: handles for key, handles in turn.parse_destinations().items() if key != "person"}
    if turn.matches_request(r"human\b|real person"):
        destination, reason = "person", "They ask for a person."
    elif subtasks:
        destination, reason = None, "It needs work from several teams."
    elif best_match := find_best_match(turn.request, destinations):
        destination, reason = best_match, f"Its words are closest to what {best_match} handles."
    else:
        destination, reason = None, "It shares no words with what anyone handles."
    return json.dumps(
        {"agent": destination, "confidence": 0.85, "reason": reason, "priority": priority, "subtasks": subtasks}
    )


def _build_completion(body: Json, message: Json) -> Json:
    prompt_tokens = len(json.dumps(body)) // 4
    completion_tokens = len(json.dumps(message)) // 4
    usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }
    metadata = {"id": uuid.uuid4().hex, "created": int(time.time()), "model": body["model"], "usage": usage}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return {**metadata, "object": "chat.completion", "choices": [choice]}
