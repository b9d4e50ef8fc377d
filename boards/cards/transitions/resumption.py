"""Resumes a stopped task, together with the descendants that stopped with it."""

from boards.approvals.choices import WriteStatus
from boards.cards.choices import LIMIT_NAMES, TREE_LIMIT_NAMES, EventKind, SubtaskRole, TaskStatus
from boards.cards.context.transcript import queue_message
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.teams.transitions import is_human_destination
from crews.common.exceptions import FieldError, InvalidInputError


def upgrade_task_version(task: Task) -> str:
    """Move `task` to the current crew version of its rollout arm, since a retry usually follows a fix to the crew.

    Return a clause for the event's message, or an empty string if the version is unchanged.
    """
    baseline = task.board.runtime_config.crew.baseline_config
    current = baseline if baseline and task.version_id <= baseline.version_id else task.latest_config
    if current.version_id == task.version_id or (task.agent and task.agent not in current.handles):
        return ""
    task.version_id = current.version_id
    return ", under the crew's current version"


def resume_task(task: Task, note: str = "") -> None:
    """Reset the retry counters of `task`, and requeue it and its stopped children with the instruction `note`."""
    task.run.lost_leases = task.run.auto_reply_count = 0
    task.run.reply_digests = []
    task.run.reset_retry_counters()
    if not task.run.done and not task.children:
        task.run.skipped = []  # nothing ran, so a workflow checks its conditions again
    queue_instruction(task, note)
    if is_manual_step(task):
        lifecycle.escalate_manual_step(task)
        return
    lifecycle.enqueue_task(task)
    has_no_agent = task.queue_name != task.agent  # a workflow or a split, whose children are its whole work
    for child in task.children:
        was_stopped_with_parent = child.has_reason(lifecycle.PARENT_STOPPED_REASON.code)
        is_active = child.status not in (TaskStatus.FAILED, TaskStatus.CANCELLED)
        if is_active or not (has_no_agent or was_stopped_with_parent):
            continue
        if _is_stage_outdated(child, task):
            lifecycle.close_child_task(child)
        else:
            changes = increase_limit(child) + upgrade_task_version(child)
            child.add_event(EventKind.RETRIED, f"Tried again with the card above it{changes}.")
            resume_task(child, note if has_no_agent else "")


def is_manual_step(task: Task) -> bool:
    """Return whether `task` is a child task that was routed to a person or a team."""
    return bool(task.parent_id and task.agent is None and task.route and is_human_destination(task, task.route.to))


def _is_stage_outdated(child: Task, workflow: Task) -> bool:
    """Return whether the stage of `child` has changed in `workflow`, and can restart without repeating any work."""
    subtask_spec = child.subtask_spec
    if not (subtask_spec and subtask_spec.role in (SubtaskRole.STAGE, SubtaskRole.REVIEW)) or child.run.has_children:
        return False
    old_stage, new_stage = (
        task.config.get_stage(subtask_spec.workflow, subtask_spec.stage) for task in (child, workflow)
    )
    has_written = any(write.task_id == child.pk and write.status != WriteStatus.FAILED for write in child.tree.writes)
    return old_stage != new_stage and not (old_stage and old_stage.agents) and not has_written


def increase_limit(task: Task, raise_to: float | None = None) -> str:
    """Raise the limit that stopped `task`, if any, to `raise_to` or else to its default next value.

    Return a clause for the event's message, or an empty string if no limit was raised.
    """
    limit_name = task.reason.code if task.reason and task.reason.code in LIMIT_NAMES else None
    if raise_to is not None and limit_name is None:
        raise InvalidInputError(FieldError("raise_to", "this card did not stop at a cap"))
    if not (limit_name and (limit := raise_to or task.run.next_limit)):
        return ""
    overrides = (task.tree.root if limit_name in TREE_LIMIT_NAMES else task).run.limit_overrides
    overrides[limit_name] = limit = max(limit, overrides.get(limit_name, 0))
    return f", with {limit_name} raised to {limit:,.10g}"


def queue_instruction(task: Task, note: str) -> None:
    if note:
        queue_message(task, f"An instruction from a person on your team: {note}")
