"""Transfers a task whose agent, lookup or workflow has been removed from the crew."""

from boards.approvals.choices import ApprovalStatus
from boards.cards.choices import EventKind, StepKind, WaitingFor
from boards.cards.context.transcript import get_assignment_steps
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.cards.transitions.assignment import inherit_policies
from crews.accounts.actor import Actor
from routing.decision import Decision, DecisionSource

_HUMAN_WAITS = (WaitingFor.APPROVAL, WaitingFor.PERSON)


def has_human_involvement(task: Task) -> bool:
    """Return whether moving `task` to another agent would discard a pending or recent decision of a person."""
    if task.waiting_for in _HUMAN_WAITS or _has_unread_decision(task):
        return True
    return any(map(_has_human_involvement_in_child, task.children))


def _has_unread_decision(task: Task) -> bool:
    """Return whether an approval or a settled write belongs to the latest turn, so that no agent has acted on it."""
    if not (turns := get_assignment_steps(task, StepKind.TURN)):
        return False
    # A draft that was sent leaves nothing to act on.
    approvals = (
        approval for approval in task.tree.approvals if approval.tool or approval.status != ApprovalStatus.APPROVED
    )
    writes = (write for write in task.tree.writes if write.settled_by)
    return any(record.task_id == task.pk and record.turn >= turns[-1].seq for record in (*approvals, *writes))


def _has_human_involvement_in_child(child: Task) -> bool:
    if child.waiting_for in _HUMAN_WAITS or child.holder:
        return True
    has_approval = any(approval.task_id == child.pk for approval in child.tree.approvals)
    return has_approval or any(map(_has_human_involvement_in_child, child.children))


def transfer_to_replacement(task: Task, actor: Actor, removed_destination: str, replacement: str) -> None:
    """Move `task` from `removed_destination` to `replacement`, unless a person is involved in it.

    The move is not used as training data for the router.
    """
    if task.agent != removed_destination or task.finished_at or has_human_involvement(task):
        return
    replacement_name = task.latest_config.get_display_name(replacement)
    message = f"{actor.name} removed {task.agent_name} from the crew, and gave this to {replacement_name}."
    task.set_route(Decision(replacement, DecisionSource.PERSON, 1.0, f"{task.agent_name} was removed from the crew"))
    task.add_event(EventKind.ROUTED, message, actor, to=replacement, by=DecisionSource.PERSON, confidence=1.0)
    if task.latest_config.is_human_destination(replacement):
        lifecycle.escalate_task(task, "agent_removed", message, replacement)
        lifecycle.cancel_pending_work(task)
        return
    inherit_policies(task, task.latest_config)
    task.run.lost_leases = 0
    lifecycle.assign_task(task, replacement)
