"""The actions that people take on a task. Each validates before it changes anything, and preempts any worker."""

import json
from collections.abc import Sequence
from typing import Any

from boards.cards.choices import EventKind, TaskStatus, WaitingFor
from boards.cards.context.resolved_agent import resolve_task_agent
from boards.cards.context.transcript import queue_message
from boards.cards.models.attachments import attach_staff_files
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.cards.transitions.conversation import queue_answer_message
from boards.cards.transitions.intake import resolve_destination
from boards.cards.transitions.resumption import (
    increase_limit,
    is_manual_step,
    queue_instruction,
    resume_task,
    upgrade_task_version,
)
from boards.cards.values import AttachmentInfo, Reason
from boards.teams.acknowledgement import acknowledge_escalation
from boards.teams.choices import ReturnCode
from boards.teams.selectors import can_work_crew
from boards.teams.transitions import is_with_people, require_no_other_holder, return_to_team, send_to_team, set_holder
from crews.accounts.actor import Actor
from crews.accounts.models import User
from crews.agents.guardrails import OutputValidationError, parse_structured_output
from crews.common.exceptions import ApplicationError, FieldError, InvalidInputError
from crews.config.schema.fields import Priority
from routing.decision import Decision, DecisionSource


def get_available_actions(task: Task) -> list[str]:
    """Return the names of the status-changing commands that are valid for `task` in its current state."""
    if (parent := task.parent_task) and task.finished_at:
        is_awaited = parent.status == TaskStatus.FAILED or parent.waiting_for == WaitingFor.SUBTASKS
        if task.status == TaskStatus.RESOLVED or task.run.is_closed or not is_awaited or _is_abandoned(parent):
            return []
    if task.status == TaskStatus.RESOLVED:
        return ["reopen"] if task.answer_reversed_at else ["reopen", "reverse"]
    if task.finished_at:
        retry = [] if _is_agent_removed(task) else ["retry"]
        cancel = ["cancel"] if task.status == TaskStatus.FAILED else []
        return [*retry, "reassign", "take", "resolve", *cancel]
    actions = ["take", "reassign", "resolve", "cancel"]
    can_retry = is_with_people(task) and not _has_unknown_write(task) and not is_manual_step(task)
    return ["retry", *actions] if can_retry and not _is_agent_removed(task) else actions


def _is_agent_removed(task: Task) -> bool:
    return task.agent is not None and task.agent not in task.latest_config.handles


def _is_abandoned(task: Task) -> bool:
    """Return whether `task` has finished, and no ancestor would use its outcome if it were resumed."""
    return task.finished_at is not None and not get_available_actions(task)


def take_task(task: Task, actor: Actor, force: bool = False) -> None:
    """Make `actor` the holder of `task`. Taking it from another holder requires `force`."""
    previous_holder = task.holder if is_with_people(task) else None
    if previous_holder == actor.name:
        return
    _require_action(task, "take", "taken")
    if not force:
        require_no_other_holder(task, actor)
    _give_to_holder(task, actor.name)
    message = f"{actor.name} took this card{f' over from {previous_holder}' if previous_holder else ''}."
    task.add_event(EventKind.TAKEN, message, actor, holder=actor.name, previous_holder=previous_holder, team=task.team)


def assign_holder(task: Task, actor: Actor, holder: str | None) -> None:
    """Make the user with the address `holder` the holder of `task`, or return it to its team if that is None."""
    _require_action(task, "take", "assigned")
    previous_holder = task.holder if is_with_people(task) else None
    if holder == previous_holder:
        return
    if holder is None:
        return_to_team(task, ReturnCode.UNASSIGNED, actor)
        return
    user = User.objects.filter(email=holder).first()
    if user is None or not can_work_crew(user, task.board.runtime_config.crew.slug):
        raise InvalidInputError(FieldError("holder", f"“{holder}” is not an active operator or admin of this crew"))
    _give_to_holder(task, holder)
    task.add_event(
        EventKind.ASSIGNED,
        f"{actor.name} assigned this to {holder}.",
        actor,
        holder=holder,
        previous_holder=previous_holder,
        team=task.team,
        by="manual",
    )


def _give_to_holder(task: Task, holder: str) -> None:
    """Make `holder` the holder of `task`, and stop all automatic work on it. It keeps the reason for an escalation."""
    if not is_with_people(task):
        lifecycle.suspend_task(task, WaitingFor.PERSON, Reason("taken", f"{holder} has this card."))
    lifecycle.cancel_pending_work(task)
    set_holder(task, holder)


def reassign_task(task: Task, actor: Actor, to: str, note: str = "") -> None:
    """Assign `task` to the destination named `to`, with `note` as an instruction for its agent."""
    _require_action(task, "reassign", "reassigned")
    latest_config = task.latest_config
    to = resolve_destination(latest_config, to)
    source = task.agent
    event_data: dict[str, Any] = {"code": "agent_removed"} if _is_agent_removed(task) else {}
    if latest_config.is_human_destination(to):
        reason = Reason("reassigned", f"{actor.name} left this for {latest_config.get_display_name(to)}.")
        lifecycle.suspend_task(task, WaitingFor.PERSON, reason)
        lifecycle.cancel_pending_work(task)
        send_to_team(task, to)
    else:
        queue_instruction(task, note)
        task.run.lost_leases = 0
        task.run.inherited_policies = []  # the person has chosen this destination, with its own policy
        lifecycle.assign_task(task, to)
    task.set_route(Decision(to, DecisionSource.PERSON, 1.0, f"{actor.name} reassigned it"))
    message = f"{actor.name} reassigned this to {latest_config.get_display_name(to)}{_format_note_suffix(note)}"
    task.add_event(EventKind.REASSIGNED, message, actor, source=source, to=to, **event_data)
    if latest_config.is_human_destination(to):
        acknowledge_escalation(task)


def resolve_task_manually(task: Task, actor: Actor, answer: str, files: Sequence[AttachmentInfo] = ()) -> None:
    _require_action(task, "resolve", "resolved")
    if files and task.parent_id:
        raise InvalidInputError(FieldError("attachments", "a subtask's answer can't have any"))
    require_no_other_holder(task, actor)
    lifecycle.resolve_task(task, answer, _parse_stage_output(task, answer))
    set_holder(task, actor.name)
    task.add_event(EventKind.RESOLVED, f"{actor.name} resolved this.", actor, answer=answer)
    if files:
        task.run.has_conversation = True
        attach_staff_files(task, task.run.sent_attachments, files)


def _parse_stage_output(task: Task, answer: str) -> Any:
    """Parse a person's `answer` against the output schema of the stage of `task`, since later stages branch on it."""
    subtask_spec = task.subtask_spec
    stage = (
        task.config.get_stage(subtask_spec.workflow, subtask_spec.stage)
        if subtask_spec and subtask_spec.gives_result
        else None
    )
    if stage is None or stage.output is None:
        return None
    try:
        return parse_structured_output(resolve_task_agent(task), answer)
    except OutputValidationError as error:
        schema = json.dumps(stage.output, ensure_ascii=False)
        raise InvalidInputError(FieldError("answer", f"{str(error).rstrip('.')}. The schema is {schema}")) from None


def cancel_task(task: Task, actor: Actor) -> None:
    if task.status == TaskStatus.CANCELLED:
        return
    _require_action(task, "cancel", "cancelled")
    lifecycle.finish_task(task, TaskStatus.CANCELLED)
    task.add_event(EventKind.CANCELLED, f"Cancelled by {actor.name}.", actor)


def retry_task(task: Task, actor: Actor, note: str = "", raise_to: float | None = None) -> None:
    """Resume `task` from its last completed step with `note`, raising any limit that stopped it to `raise_to`."""
    _require_action(task, "retry", "retried")
    message = f"{actor.name} gave this back to {task.agent_name if task.agent else 'the router'}"
    message += increase_limit(task, raise_to) + upgrade_task_version(task)
    resume_task(task, note)
    task.add_event(EventKind.RETRIED, message + _format_note_suffix(note), actor)


def reopen_task(task: Task, actor: Actor, note: str = "") -> None:
    """Reopen the resolved `task` and count its answer as reversed. A failed or cancelled task is retried."""
    if task.status in (TaskStatus.FAILED, TaskStatus.CANCELLED):
        retry_task(task, actor, note)
        return
    _require_action(task, "reopen", "reopened")
    _mark_answer_reversed(task)
    if task.holder:
        queue_answer_message(task)
    task.answer = task.output = None
    task.run.has_conversation = True
    queue_message(task, "A person on your team reopened this request: the answer did not settle it.")
    queue_instruction(task, note)
    message = f"{actor.name} reopened this"
    if task.holder or task.queue_name != task.agent:
        lifecycle.suspend_task(task, WaitingFor.PERSON, Reason("reopened", f"{message} card."))
    else:
        message += upgrade_task_version(task)
        resume_task(task)
    task.add_event(EventKind.REOPENED, message + _format_note_suffix(note), actor)


def reverse_resolution(task: Task, actor: Actor, note: str = "") -> None:
    """Mark the answer of `task` as wrong, without reopening it."""
    if task.status == TaskStatus.RESOLVED and task.answer_reversed_at:
        return
    _require_action(task, "reverse", "reversed")
    _mark_answer_reversed(task)
    task.add_event(EventKind.REVERSED, f"{actor.name} marked the resolution as wrong{_format_note_suffix(note)}", actor)


def _mark_answer_reversed(task: Task) -> None:
    task.reversed_at = task.answer_reversed_at or task.board.now
    task.run.is_reversal_outdated = False


def prioritize_task(task: Task, actor: Actor, priority: Priority) -> None:
    if task.finished_at:
        raise ApplicationError(f"This card is {task.status}, so its priority can't change.")
    if priority != task.priority:
        _set_subtree_priority(task, priority)
        task.add_event(EventKind.PRIORITISED, f"{actor.name} set the priority to {priority}.", actor, priority=priority)


def _set_subtree_priority(task: Task, priority: Priority) -> None:
    lifecycle.set_priority(task, priority)
    task.mark_dirty()
    for child in task.children:
        if not child.finished_at:
            _set_subtree_priority(child, priority)


def rate_task(task: Task, actor: Actor, rating: int, comment: str = "") -> None:
    if task.status != TaskStatus.RESOLVED:
        raise ApplicationError("Only a resolved card can be rated.")
    task.rating = rating
    task.run.is_rating_outdated = False
    task.add_event(
        EventKind.RATED, f"Rated {rating} out of 5 by {actor.name}{_format_note_suffix(comment)}", actor, rating=rating
    )


def _require_action(task: Task, action: str, past_participle: str) -> None:
    """Raise `ApplicationError`, worded with `past_participle`, unless `action` is available for `task`."""
    if action in get_available_actions(task):
        return
    if action == "retry" and _has_unknown_write(task):
        raise ApplicationError("First say whether this card's write happened.")
    if not get_available_actions(task):
        raise ApplicationError(f"The card above this one has moved on, so this one can't be {past_participle}.")
    if action == "retry" and task.status != TaskStatus.RESOLVED and _is_agent_removed(task):
        raise ApplicationError(f"{task.agent_name} has been removed from the crew. Resolve this card, or reassign it.")
    state = f"waiting for {task.waiting_for}" if task.waiting_for else task.status
    hint = " Reopen it first." if task.status == TaskStatus.RESOLVED and action != "retry" else ""
    if state == past_participle:
        raise ApplicationError(f"This card is already {state}.{hint}")
    raise ApplicationError(f"This card is {state}, so it can't be {past_participle}.{hint}")


def _has_unknown_write(task: Task) -> bool:
    return task.reason is not None and task.reason.code == "outcome_unknown"


def _format_note_suffix(note: str) -> str:
    return f": {note}" if note else "."
