"""A workflow stage that is one tool call, which passes the same validation, limits and approvals as an agent's call."""

from typing import Any

from boards.cards.choices import EventKind, StepKind, SubtaskRole
from boards.cards.context.resolved_agent import resolve_task_agent
from boards.cards.context.transcript import (
    build_prompt_context,
    consume_pending_messages,
    get_assignment_steps,
    get_task_inputs,
    get_transcript,
)
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.engine.execution import tool_calls
from boards.engine.operations import Operation
from boards.workflows.progress import WorkflowProgress
from crews.agents.resolved_agent import ResolvedAgent
from crews.agents.response_parsing import is_storable_json, iter_json_values
from crews.agents.turn import CallTools, InvalidCalls, get_next_action
from crews.common import exact_json
from crews.config.expressions import MissingValueError, get_value_at_path
from crews.config.placeholders import fill_placeholders, find_placeholders
from crews.providers.messages import FinishReason, UserMessage
from routing.decision import DecisionSource


def is_tool_stage(task: Task) -> bool:
    """Return whether `task` is a workflow's stage that calls a tool, and has no agent."""
    subtask_spec = task.subtask_spec
    if not (subtask_spec and subtask_spec.role == SubtaskRole.STAGE and subtask_spec.workflow == task.agent):
        return False
    # A person may have reassigned an agent's stage to its own workflow.
    return _has_stage_tool(task) or not (task.route and task.route.by == DecisionSource.PERSON)


def _has_stage_tool(task: Task) -> bool:
    stage = task.subtask_spec and task.config.get_stage(task.subtask_spec.workflow, task.subtask_spec.stage)
    return bool(stage and stage.tool)


def advance_tool_stage(task: Task) -> Operation | None:
    """Record the stage's call, return the operation that makes it, or finish `task` with its result."""
    agent = resolve_task_agent(task)
    if results := get_assignment_steps(task, StepKind.TOOL):
        _finish_tool_stage(task, results[-1].data["content"], results[-1].data["failed"])
    elif not (agent.tools and _has_stage_tool(task)):
        _finish_tool_stage(task, "Its tool has been removed from the crew.", failed=True)
    elif task.run.pending_messages and any(tool.spec.is_write for tool in agent.tools.values()):
        consume_pending_messages(task)
        lifecycle.escalate_task(
            task,
            "unread_message",
            "A message has come since the request, and no agent would read it before this write.",
        )
    elif not get_assignment_steps(task, StepKind.TURN):
        task.run.pending_messages = []
        _record_stage_call(task, agent)
    else:
        transcript = [message for message in get_transcript(task) if not isinstance(message, UserMessage)]
        match get_next_action(agent, build_prompt_context(task), transcript):
            case CallTools(uses):
                return tool_calls.prepare_tool_calls(task, agent, uses)
            case InvalidCalls([invalid_call]):
                _finish_tool_stage(task, invalid_call.error, failed=True)
    return None


def _record_stage_call(task: Task, agent: ResolvedAgent) -> None:
    """Render the stage's arguments, and store its call as a `turn` step with no model.

    The step fixes the arguments before any approval. Approvals and ledger entries identify their call by a turn's
    `seq`, and the REST API lists the step.
    """
    subtask_spec = task.subtask_spec
    parent = task.parent_task
    assert subtask_spec, "a stage is a child task"
    assert parent, "a stage is a child task"
    stage = task.config.spec.workflows[subtask_spec.workflow].stages[subtask_spec.stage]
    try:
        arguments = _render_arguments(
            stage.arguments, get_task_inputs(task) | WorkflowProgress(parent).get_upstream_values(subtask_spec.stage)
        )
    except MissingValueError as error:
        _finish_tool_stage(task, f"Its arguments can't be filled in: {error}.", failed=True)
        return
    call = {"id": "stage", "name": next(iter(agent.tools)), "arguments": exact_json.dumps(arguments)}
    task.add_step(StepKind.TURN, {"text": "", "ending": FinishReason.COMPLETE, "calls": [call]})


def _render_arguments(template: Any, values: dict[str, Any]) -> Any:
    """Fill the placeholders in the nested `template` from `values`.

    A string that is one placeholder keeps the value's type.
    """
    match template:
        case dict():
            return {key: _render_arguments(item, values) for key, item in template.items()}
        case list():
            return [_render_arguments(item, values) for item in template]
        case str():
            dollar_names = (
                name for name in find_placeholders(template, after_dollar=True) if name.partition(".")[0] in values
            )
            names = [*find_placeholders(template), *dollar_names]
            resolved = {name: values[name] if name in values else get_value_at_path(values, name) for name in names}
            return resolved[template[1:-1]] if template[1:-1] in resolved else fill_placeholders(template, resolved)
    return template


def _finish_tool_stage(task: Task, content: str, failed: bool) -> None:
    """Fail `task` with `content`, or resolve it with `content` as its answer and any JSON in that as its output."""
    if failed:
        task.run.assignment_number += 1  # so that a retry makes a new call
        lifecycle.fail_task(task, "tool_failed", content[:500])
        return
    lifecycle.resolve_task(
        task,
        content,
        next(filter(is_storable_json, iter_json_values(content)), None) if content.lstrip()[:1] in "[{" else None,
    )
    task.add_event(EventKind.RESOLVED, "The tool replied.", answer=content)
