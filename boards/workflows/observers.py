"""Live monitoring: an observer reviews each turn, in a child task, before the turn takes effect."""

from boards.cards.choices import EventKind, SubtaskRole, TaskStatus
from boards.cards.context.relatives import get_author_name, get_review_verdict
from boards.cards.context.transcript import get_latest_turn
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.cards.transitions.subtasks import create_child_task
from boards.cards.values import SubtaskSpec
from boards.workflows.progress import filter_by_role
from boards.workflows.subtasks import get_visible_task_ids

_OBSERVER_INSTRUCTIONS = (
    "You are watching {name}. Review its latest turn, which has not yet taken effect. "
    'Give the verdict "approve" to let it go on, or "revise" to stop the work for a person. Say why in the feedback.'
)


def request_observer_reviews(task: Task) -> bool:
    """Create a review of the latest turn of `task` for each observer. Return whether `task` now waits for them."""
    monitors = [key for key in task.config.monitors if key in task.latest_config.handles]
    if not monitors or task.agent in monitors:
        return False
    turn_seq = get_latest_turn(task).seq
    reviews = filter_by_role(task.tree.get_children(task), SubtaskRole.WATCH)
    if any(review.subtask_spec and review.subtask_spec.turn == turn_seq for review in reviews):
        return False
    for monitor in monitors:
        subtask_spec = SubtaskSpec(
            SubtaskRole.WATCH, turn=turn_seq, visible_task_ids=get_visible_task_ids(monitor, task, "")
        )
        create_child_task(
            task,
            monitor,
            _OBSERVER_INSTRUCTIONS.format(name=task.agent_name),
            subtask_spec,
            f"{task.agent_name} took a turn.",
        )
    lifecycle.wait_for_children(task)
    return True


def apply_observer_verdicts(task: Task, reviews: list[Task]) -> bool:
    """Record the verdicts of `reviews`. If one objects or gave no verdict, escalate `task` and return False."""
    objection = None
    for review in reviews:
        approved, feedback = get_review_verdict(review)
        message = f"{get_author_name(review)} {'saw no reason to stop' if approved else 'stopped'} {task.agent_name}"
        reason = feedback if review.status == TaskStatus.RESOLVED else "it gave no verdict."
        message += f": {reason}" if reason else "."
        if approved:
            task.add_event(EventKind.OBSERVED, message, card=str(review.pk))
        else:
            objection = objection or message
    if objection:
        lifecycle.escalate_task(task, "observer_stopped", objection)
    return objection is None
