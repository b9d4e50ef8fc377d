"""Runs the parts of a split request in parallel, and joins their answers without a model call."""

from boards.cards.choices import SubtaskRole, TaskStatus
from boards.cards.context.transcript import consume_pending_messages
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.cards.transitions.conversation import send_answer
from boards.cards.transitions.subtasks import create_child_task
from boards.cards.values import SubtaskSpec


def advance_split_task(task: Task, parts: tuple[tuple[str, str], ...]) -> None:
    """Create a child for each (destination, message) in `parts`, and answer `task` once all have finished."""
    consume_pending_messages(task)
    if not task.children:
        for destination, message in parts:
            subtask_spec = SubtaskSpec(SubtaskRole.PART, reaches_requester=True)
            create_child_task(task, destination, message, subtask_spec, "The classifier made this part of a request.")
    children = task.children
    if not all(child.finished_at for child in children):
        lifecycle.wait_for_children(task)
    elif all(child.status != TaskStatus.RESOLVED for child in children):
        lifecycle.fail_task(task, "subtasks_failed", "None of this request's parts was finished.")
    else:
        sections = (
            _format_part_answer(task, destination, child)
            for (destination, _), child in zip(parts, children, strict=True)
        )
        send_answer(task, "\n\n".join(sections))


def _format_part_answer(task: Task, destination: str, child: Task) -> str:
    name = task.config.get_display_name(destination)
    outcome = "failed" if child.status == TaskStatus.FAILED else "was cancelled"
    return f"**{name[0].upper()}{name[1:]}**\n\n{child.answer or f'This part {outcome}, and is not done.'}"
