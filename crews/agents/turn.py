"""Derives an agent's next action from its transcript alone, so that resuming a task needs no separate code path."""

from collections.abc import Sequence
from dataclasses import dataclass

from crews.agents.builtins import ASK_REQUESTER, ASK_TEAMMATE, BUILT_IN_VALIDATORS, CREATE_SUBTASKS, DELEGATE, ESCALATE
from crews.agents.prompt import PromptContext
from crews.agents.resolved_agent import ResolvedAgent
from crews.common.names import PERSON, format_suggestion
from crews.providers.messages import FinishReason, Json, Message, ModelReply, ToolCall, ToolResult, UserMessage
from crews.tools.arguments import InvalidArgumentsError, find_missing_binding, parse_arguments, prepare_arguments
from crews.tools.catalog import Tool

MAX_CALLS_PER_TURN = 100  # a model that repeats itself can write thousands
_MALFORMED_CALL_FEEDBACK = (
    "Your reply held a tool call that could not be read, so nothing was run or sent. "
    "Make the call again as a valid tool call with no other text, or write your answer without it."
)


@dataclass(frozen=True, slots=True)
class CallModel:
    """The next action is a model call."""


@dataclass(frozen=True, slots=True)
class Answer:
    text: str


@dataclass(frozen=True, slots=True)
class InvalidResponse:
    """The reply was empty, cut off, a refusal or a malformed tool call."""

    problem: str
    feedback: str | None  # None when asking again won't help


@dataclass(frozen=True, slots=True)
class InvalidCall:
    call: ToolCall
    error: str


@dataclass(frozen=True, slots=True)
class InvalidCalls:
    calls: tuple[InvalidCall, ...]


@dataclass(frozen=True, slots=True)
class ToolUse:
    call: ToolCall
    tool: Tool
    arguments: Json


@dataclass(frozen=True, slots=True)
class CallTools:
    uses: tuple[ToolUse, ...]  # in the order asked


@dataclass(frozen=True, slots=True)
class Handoff:
    call: ToolCall
    to: str
    reason: str
    summary: str
    data: Json


@dataclass(frozen=True, slots=True)
class Escalate:
    call: ToolCall
    reason: str
    summary: str
    team: str | None = None  # set if the agent named one


@dataclass(frozen=True, slots=True)
class Subtask:
    call: ToolCall
    to: str
    message: str


@dataclass(frozen=True, slots=True)
class CreateSubtasks:
    """Questions to teammates and subtasks, which all run concurrently."""

    subtasks: tuple[Subtask, ...]


@dataclass(frozen=True, slots=True)
class UseBuiltIn:
    call: ToolCall
    arguments: Json


AgentAction = (
    CallModel | Answer | InvalidResponse | InvalidCalls | CallTools | CreateSubtasks | UseBuiltIn | Handoff | Escalate
)


def get_next_action(
    resolved_agent: ResolvedAgent, context: PromptContext, transcript: Sequence[Message]
) -> AgentAction:
    """Return the action that the end of `transcript` requires of `resolved_agent`."""
    reply, pending_calls = get_pending_tool_calls(transcript)
    if reply is None:
        return CallModel()
    if reply.finish_reason == FinishReason.REFUSED:
        return InvalidResponse("refused to answer", None)
    if reply.finish_reason == FinishReason.TRUNCATED:
        problem = "was cut off by its provider or at its output limit (max_output_tokens), which reasoning counts in"
        return InvalidResponse(problem, "Your reply was cut off. Write a shorter one.")
    if reply.finish_reason == FinishReason.MALFORMED_CALL:
        problem = "wrote tool calls that could not be read: check that its server parses this model's tool calls"
        return InvalidResponse(problem, _MALFORMED_CALL_FEEDBACK)
    if not reply.calls:
        if text := reply.text.strip():
            return Answer(text)
        return InvalidResponse("replied with nothing", "Your reply was empty. Answer the request, or call a tool.")
    if len(pending_calls) > MAX_CALLS_PER_TURN:
        error = f"Not run: make at most {MAX_CALLS_PER_TURN} calls."
        return InvalidCalls(tuple(InvalidCall(call, error) for call in pending_calls))
    actions = [_parse_tool_call(resolved_agent, context, call) for call in pending_calls]
    if invalid_calls := tuple(action for action in actions if isinstance(action, InvalidCall)):
        return InvalidCalls(invalid_calls)
    if uses := tuple(action for action in actions if isinstance(action, ToolUse)):
        return CallTools(uses)
    if subtasks := [subtask for action in actions if isinstance(action, CreateSubtasks) for subtask in action.subtasks]:
        max_subtasks = resolved_agent.config.spec.limits.max_subtasks
        if len(subtasks) > max_subtasks:
            error = f"One turn may make at most {max_subtasks} subtasks (max_subtasks)."
            return InvalidCalls((InvalidCall(subtasks[-1].call, error),))
        return CreateSubtasks(tuple(subtasks))
    # An action that moves or blocks the task comes last, so that the turn's other results are recorded before it.
    remaining_actions = (action for action in actions if isinstance(action, UseBuiltIn | Handoff | Escalate))
    return min(
        remaining_actions,
        key=lambda action: not isinstance(action, UseBuiltIn) or action.call.name == ASK_REQUESTER.name,
    )


def get_pending_tool_calls(transcript: Sequence[Message]) -> tuple[ModelReply | None, list[ToolCall]]:
    """Return the last reply in `transcript`, or None if it has been handled, and its calls that have no result."""
    answered_ids = set()
    for message in reversed(transcript):
        match message:
            case ToolResult():
                answered_ids.add(message.call_id)
            case UserMessage():
                break
            case ModelReply():
                pending_calls = [call for call in message.calls if call.id not in answered_ids]
                return (message if pending_calls or not message.calls else None), pending_calls
    return None, []


def _parse_tool_call(
    resolved_agent: ResolvedAgent, context: PromptContext, call: ToolCall
) -> ToolUse | InvalidCall | CreateSubtasks | UseBuiltIn | Handoff | Escalate:
    """Validate `call` against the agent's tools, and return the action that it requests or an `InvalidCall`."""
    tool_names = [tool.name for tool in resolved_agent.tool_definitions]
    if call.name not in tool_names:
        hint = format_suggestion(call.name, tool_names) or "."
        return InvalidCall(call, f"You have no tool “{call.name}”{hint} Your tools: {', '.join(tool_names)}.")
    try:
        if tool := resolved_agent.tools.get(call.name):
            if path := find_missing_binding(tool, context.attributes):
                return InvalidCall(call, f"{call.name} can't be used on this request, which came with no {path}.")
            return ToolUse(call, tool, prepare_arguments(tool, call.arguments, context.attributes))
        arguments = {key: value for key, value in parse_arguments(call.arguments).items() if value is not None}
    except InvalidArgumentsError as error:
        return InvalidCall(call, str(error))
    if schema_error := BUILT_IN_VALIDATORS[call.name].find_error(arguments):
        return InvalidCall(call, f"The arguments are wrong: {schema_error}")
    match call.name:
        case ASK_TEAMMATE.name:
            requests = [(arguments["agent"], arguments["question"])]
            valid_destinations = (*resolved_agent.teammates, *resolved_agent.teams, PERSON)
            return _build_subtasks(resolved_agent, call, requests, valid_destinations)
        case CREATE_SUBTASKS.name:
            requests = [(subtask["agent"], subtask["message"]) for subtask in arguments["subtasks"]]
            return _build_subtasks(resolved_agent, call, requests, resolved_agent.subtask_destinations)
        case DELEGATE.name if (destination := resolved_agent.config.find_destination(arguments["agent"])) != PERSON:
            if destination in resolved_agent.teams:
                return Escalate(call, arguments["reason"], arguments["summary"], destination)
            if destination is None or destination not in resolved_agent.teammates:
                return _build_invalid_teammate_error(call, arguments["agent"], resolved_agent.teammates)
            return Handoff(call, destination, arguments["reason"], arguments["summary"], arguments.get("data", {}))
        case DELEGATE.name | ESCALATE.name:
            return Escalate(call, arguments["reason"], arguments["summary"])
    return UseBuiltIn(call, arguments)


def _build_subtasks(
    resolved_agent: ResolvedAgent, call: ToolCall, requests: list[tuple[str, str]], valid_destinations: Sequence[str]
) -> CreateSubtasks | InvalidCall:
    """Build a subtask for each (destination, message) in `requests`, or an `InvalidCall` if any is invalid."""
    subtasks = []
    for requested_name, message in requests:
        destination = resolved_agent.config.find_destination(requested_name)
        if destination is None or destination not in valid_destinations:
            return _build_invalid_teammate_error(call, requested_name, valid_destinations)
        if not message.strip():
            return InvalidCall(call, f"Say what {destination} is to do.")
        subtasks.append(Subtask(call, destination, message))
    return CreateSubtasks(tuple(subtasks))


def _build_invalid_teammate_error(call: ToolCall, requested_name: str, valid_ids: Sequence[str]) -> InvalidCall:
    error = f"“{requested_name}” is not a teammate whom you may turn to. Valid ids: {', '.join(valid_ids)}."
    return InvalidCall(call, error)
