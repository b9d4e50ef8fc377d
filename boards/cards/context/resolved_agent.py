"""Resolves the effective settings of a task's agent, including the policies that the task has inherited."""

from dataclasses import replace
from functools import lru_cache

from boards.cards.choices import SubtaskRole
from boards.cards.context.memory import uses_memory
from boards.cards.models.task import Task
from boards.cards.values import InheritedPolicy
from crews.agents.resolved_agent import AgentTaskOptions, ReplyKind, ResolvedAgent, resolve_agent
from crews.config.crew_config import CrewConfig
from crews.config.models import get_crew_config

_REPLY_KIND_BY_ROLE: dict[str, ReplyKind] = {
    SubtaskRole.ASSIGN: "choice",
    SubtaskRole.REVIEW: "verdict",
    SubtaskRole.CHECK: "verdict",
    SubtaskRole.WATCH: "verdict",
}


def resolve_task_agent(task: Task) -> ResolvedAgent:
    """Return the settings of the agent of `task`, with its subtask role and inherited policies applied."""
    options = _build_agent_task_options(task)
    resolved_agent = resolve_agent(task.config, task.agent or "", task.latest_config, options)
    policies = _get_inherited_policies(task)
    if policies and options.reply_kind == "answer":
        return _apply_policies(resolved_agent, options, policies)
    return resolved_agent


def needs_answer_approval(task: Task) -> bool:
    """Return whether the answer of `task` needs approval under its own version, the latest, or an inherited policy.

    Enabling `approve_answers` therefore affects open tasks, and disabling it does not.
    """
    if task.subtask_spec and not task.subtask_spec.reaches_requester:
        return False
    versions = (task.config, task.latest_config)
    if any(_requires_approval(version, task.queue_name) for version in versions):
        return True
    return any(
        policy.destination in version.handles and _requires_approval(version, policy.destination)
        for policy in _get_inherited_policies(task)
        for version in (get_crew_config(policy.version_id), *versions)
    )


def _requires_approval(version: CrewConfig, destination: str) -> bool:
    agent = version.spec.agents.get(destination)
    return version.spec.approve_answers if agent is None or agent.approve_answers is None else agent.approve_answers


def _get_inherited_policies(task: Task) -> tuple[InheritedPolicy, ...]:
    """Return the policies of `task`, and those of each ancestor that may send on its answer unchanged."""
    policies = tuple(task.run.inherited_policies)
    if task.subtask_spec and task.subtask_spec.reaches_requester and (parent := task.parent_task):
        return _get_inherited_policies(parent) + policies
    return policies


@lru_cache(maxsize=1024)
def _apply_policies(
    resolved_agent: ResolvedAgent, options: AgentTaskOptions, policies: tuple[InheritedPolicy, ...]
) -> ResolvedAgent:
    """Return `resolved_agent` with the guardrails of `policies` added, and their first output schema."""
    guardrails = list(resolved_agent.spec.guardrails)
    output = None
    for policy in policies:
        # The task's version comes first, so that a retry after a fix to a guardrail uses the fix.
        is_defined = policy.destination in resolved_agent.config.handles
        version = resolved_agent.config if is_defined else get_crew_config(policy.version_id)
        agent = version.spec.agents.get(policy.destination)
        if agent is None or policy.is_approval_only:
            continue
        guardrails += [guardrail for guardrail in agent.guardrails if guardrail not in guardrails]
        if output is None:
            output = agent.output
    stage = resolved_agent.config.get_stage(*options.stage) if options.stage and options.is_stage_result else None
    if output is None or (stage and stage.output is not None):  # later stages branch on the stage's schema
        output = resolved_agent.spec.output
    spec = resolved_agent.spec.model_copy(update={"guardrails": guardrails, "output": output})
    return replace(resolved_agent, spec=spec)


def _build_agent_task_options(task: Task) -> AgentTaskOptions:
    if (subtask_spec := task.subtask_spec) is None:
        # A question would reach the requester unapproved. The agent can still ask in its draft.
        return AgentTaskOptions(can_ask_requester=not needs_answer_approval(task), has_memory=uses_memory(task))
    if task.is_suggestion:
        return AgentTaskOptions(can_create_subtasks=False, can_ask_requester=False, is_read_only=True)
    is_stage = subtask_spec.stage and subtask_spec.role not in (SubtaskRole.ASSIGN, SubtaskRole.CHECK)
    stage = (subtask_spec.workflow, subtask_spec.stage) if is_stage else None
    can_create_subtasks = subtask_spec.depth < task.config.spec.limits.max_depth
    return AgentTaskOptions(
        _REPLY_KIND_BY_ROLE.get(subtask_spec.role, "answer"),
        stage,
        subtask_spec.gives_result,
        can_create_subtasks,
        False,
        uses_memory(task),
    )
