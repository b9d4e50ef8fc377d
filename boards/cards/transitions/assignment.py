"""Assigns a task to a destination: by routing, by a handoff, or by overflow to the fallback agent."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, cast

from boards.cards.choices import EventKind
from boards.cards.models.task import Task
from boards.cards.overflow import can_overflow
from boards.cards.transitions.lifecycle import assign_task, enqueue_task, escalate_task, set_priority
from boards.cards.values import HandoffNote, InheritedPolicy
from boards.teams.transitions import is_human_destination
from crews.config.crew_config import CrewConfig
from crews.config.schema.fields import Priority
from routing.decision import Decision, DecisionSource
from routing.rules import get_highest_priority

_ROUTE_SOURCE_LABELS = {
    DecisionSource.CALLER: "The caller",
    DecisionSource.RULE: "A rule",
    DecisionSource.LEARNED: "The learned router",
    DecisionSource.LLM: "The classifier",
    DecisionSource.FALLBACK: "The fallback rule",
}


def route_task(task: Task, decision: Decision) -> None:
    """Apply the routing `decision` to `task`: assign it, escalate it, or queue it to be split."""
    if decision.by == DecisionSource.FALLBACK:
        inherit_policies(task, task.latest_config)
    decision = decision.append_notes(task.run.route_notes)
    task.set_route(decision)
    task.run.route_notes = []
    _raise_priority(task, decision.priority)
    if decision.subtasks:
        task.add_event(
            EventKind.ROUTED,
            f"The classifier split this into {len(decision.subtasks)} parts: {decision.reason}",
            by=DecisionSource.LLM,
        )
        enqueue_task(task)
        return
    message = f"{_ROUTE_SOURCE_LABELS[decision.by]} sent this to {task.config.get_display_name(decision.to)}"
    message += "." if decision.by == DecisionSource.CALLER else f": {decision.reason}"
    event_data: dict[str, Any] = {"code": decision.code} if decision.code else {}
    task.add_event(
        EventKind.ROUTED, message, to=decision.to, by=decision.by, confidence=decision.confidence, **event_data
    )
    if is_human_destination(task, decision.to):
        task.agent = None
        escalate_task(task, "routed_to_person", message, decision.to)
        return
    assign_task(task, decision.to)
    _schedule_overflow(task)


def _raise_priority(task: Task, suggested: Priority | None) -> None:
    current = cast(Priority, task.priority)
    if suggested and not task.request.priority_given and get_highest_priority(current, suggested) != current:
        set_priority(task, suggested)
        task.add_event(EventKind.PRIORITISED, f"The classifier raised the priority to {suggested}.", priority=suggested)


def _schedule_overflow(task: Task) -> None:
    """Set the time from which the fallback agent may take `task`, if it may overflow."""
    delay = task.config.spec.routing.overflow_after
    # An evaluation's result must not depend on the load.
    if delay is not None and not task.is_evaluation and can_overflow(task, task.latest_config):
        task.overflow_at = task.board.now + timedelta(seconds=0 if task.priority == "critical" else delay)
        if task.overflow_at > task.board.now:
            task.board.schedule_wakeup(task.overflow_at)
        task.mark_dirty()


def overflow_task(task: Task, fallback_agent: str) -> None:
    """Move `task` to `fallback_agent`, or cancel its overflow if a newer version rules that out."""
    if not can_overflow(task, task.latest_config):
        task.overflow_at = None
        task.mark_dirty()
        return
    inherit_policies(task, task.latest_config)
    source_agent = task.agent
    source_name = task.agent_name
    confidence = task.route.confidence if task.route else 0.0
    assign_task(task, fallback_agent)
    task.run.overflow_source_agent = source_agent
    task.set_route(Decision(fallback_agent, DecisionSource.FALLBACK, confidence, f"{source_name} was full"))
    task.add_event(
        EventKind.OVERFLOWED,
        f"{task.agent_name} took this because {source_name} was full.",
        source=source_agent,
        to=fallback_agent,
    )


def hand_off_task(task: Task, note: HandoffNote) -> None:
    """Assign `task` to the teammate `note.to`, who starts from `note` instead of asking the requester again."""
    message = f"{task.agent_name} handed this to {task.config.get_display_name(note.to)}: {note.reason}"
    task.handoffs.append(note)
    task.add_event(EventKind.HANDED_OFF, message, source=note.source, to=note.to, summary=note.summary)
    assign_task(task, note.to)


def inherit_policies(task: Task, latest_config: CrewConfig) -> None:
    """Record the policies of the destination that `task` is about to leave.

    `latest_config` is the newest version that defines the destination. Its `approve_answers` applies too.
    """
    policies = list(task.run.inherited_policies)
    if task.agent:
        policies.append(InheritedPolicy(task.agent, task.version_id))
        for version in (task.config, latest_config):
            destinations = _iter_answering_destinations(version, task.agent)
            policies += [InheritedPolicy(key, version.version_id, is_approval_only=True) for key in destinations]
    policies += _iter_descendant_policies(task)
    task.run.inherited_policies = list(dict.fromkeys(policies))


def _iter_answering_destinations(version: CrewConfig, destination: str) -> Iterator[str]:
    """Yield `destination`, and if it is a workflow, the destinations of the stages that may give its answer."""
    if destination not in version.handles:
        return
    yield destination
    if workflow := version.spec.workflows.get(destination):
        for name in sorted(version.graphs[destination].answer_stages):
            stage = workflow.stages[name]
            for key in filter(None, [stage.agent, *(seat.agent for seat in stage.agents or ())]):
                yield from _iter_answering_destinations(version, key)


def _iter_descendant_policies(task: Task) -> Iterator[InheritedPolicy]:
    """Yield the policies of the stages and parts that have answered for `task`."""
    for child in task.tree.get_children(task):
        if child.agent and child.subtask_spec and child.subtask_spec.reaches_requester:
            yield InheritedPolicy(child.agent, child.version_id, is_approval_only=True)
            yield from (replace(policy, is_approval_only=True) for policy in child.run.inherited_policies)
            yield from _iter_descendant_policies(child)
