"""Advancing a task whose destination, or whose approved tool, the crew's latest version has removed."""

from django.conf import settings

from boards.approvals.transitions import approvals
from boards.approvals.transitions.settlement import find_unsent_approved_call, void_pending_actions
from boards.cards.context.resolved_agent import resolve_task_agent
from boards.cards.context.transcript import build_prompt_context, get_transcript
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.cards.transitions.assignment import inherit_policies, route_task
from boards.cards.transitions.removal import has_human_involvement
from boards.engine.execution import tool_calls
from boards.engine.operations import Operation
from crews.agents.turn import CallTools, get_next_action
from crews.config.crew_config import CrewConfig
from crews.config.models import CrewVersion, get_crew_config
from crews.config.schema.agents import DEFAULT_WORKER_QUEUE
from routing.decision import build_fallback_decision


def escalate_if_tool_removed(task: Task) -> bool:
    """Escalate `task`, and return True, if its agent has lost the tool of a call that a person approved."""
    approval = find_unsent_approved_call(task)
    if approval is None or approval.tool in resolve_task_agent(task).tools:
        return False
    message = f"The approved call to {approval.tool} was not made, because {task.agent_name} no longer has that tool."
    void_pending_actions(task)
    lifecycle.escalate_task(task, "tool_removed", message)
    return True


def advance_without_agent(task: Task) -> Operation | None:
    """Make any call that a person approved.

    Then escalate `task` if a person is involved, or route it to the fallback.
    """
    message = f"{task.agent_name} has been removed from the crew"
    if not has_human_involvement(task):
        inherit_policies(task, _find_last_definition(task))
        route_task(task, build_fallback_decision(task.latest_config, message))
        return None
    if any(not child.finished_at for child in task.children):
        lifecycle.wait_for_children(task)
        return None
    if approval := find_unsent_approved_call(task):
        agent = resolve_task_agent(task)
        action = get_next_action(agent, build_prompt_context(task), get_transcript(task))
        if (
            not task.run.pending_messages
            and not _was_kept_on_own_workers(task)
            and isinstance(action, CallTools)
            and approvals.find_call_decision(task, action.uses[0])
        ):
            return tool_calls.prepare_tool_calls(task, agent, action.uses[:1])
        message += f", and the approved call to {approval.tool} was not made"
        void_pending_actions(task)
    lifecycle.escalate_task(task, "agent_removed", f"{message}. Resolve this card, or reassign it.")
    return None


def _was_kept_on_own_workers(task: Task) -> bool:
    """Return whether the removed agent of `task` named a `queue`, whose workers alone may make its calls."""
    agent_spec = _find_last_definition(task).spec.agents.get(task.queue_name)
    return not settings.EMBEDDED and agent_spec is not None and agent_spec.queue != DEFAULT_WORKER_QUEUE


def _find_last_definition(task: Task) -> CrewConfig:
    """Return the newest version that defines the destination of `task`."""
    newer_versions = CrewVersion.objects.filter(crew=task.crew_id, pk__gt=task.version_id).order_by("-pk")
    configs = map(get_crew_config, newer_versions.values_list("pk", flat=True))
    return next((config for config in configs if task.agent in config.handles), task.config)
