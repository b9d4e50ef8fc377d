"""Repeats stages whose work a reviewer or a manager has rejected."""

from uuid import UUID

from boards.budgets.limits import get_effective_limit, handle_limit_exceeded
from boards.cards.choices import EventKind, SubtaskRole, TaskStatus
from boards.cards.context.relatives import get_author_name, get_review_verdict
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.workflows.progress import WorkflowProgress, filter_by_role, filter_result_tasks


def request_rework(progress: WorkflowProgress, name: str, verdict: Task) -> None:
    """Reset the stages in the review loop of the stage `name` after the rejection `verdict`, up to `max_rounds`."""
    task = progress.task
    stage = progress.workflow.stages[name]
    reviewed_stage = stage.reviews or name
    feedback = get_review_verdict(verdict)[1]
    summary = f"{get_author_name(verdict)} sent “{reviewed_stage}” back"
    round_count = 1 + len(_list_rejections(progress, name))
    # A person's override of `max_rounds` applies only to the stage that reached it.
    limit = (
        get_effective_limit(task, "max_rounds", stage.max_rounds) if task.run.capped_stage == name else stage.max_rounds
    )
    if round_count >= limit:
        task.run.capped_stage = name
        task.run.limit_overrides.pop("max_rounds", None)
        handle_limit_exceeded(
            task,
            "max_rounds",
            f"{summary} {round_count} times (max_rounds): {feedback}",
            round_count + stage.max_rounds,
        )
        return
    task.add_event(EventKind.SENT_BACK, f"{summary}: {feedback}", stage=reviewed_stage)
    loop_stages = progress.graph.review_loops.get(name, {name})
    task.run.done = [key for key in task.run.done if key not in loop_stages]
    task.run.skipped = [key for key in task.run.skipped if key not in loop_stages]
    for key in loop_stages:
        for child in progress.tasks_by_stage.pop(key, []):
            lifecycle.close_child_task(child)
            progress.rejected_tasks_by_stage[key].append(child)


def get_feedback_task_ids(progress: WorkflowProgress, name: str) -> list[UUID]:
    """Return the ids of the previous result of the stage `name` and of the verdict that rejected it, if any."""
    if not (previous := filter_result_tasks(progress.rejected_tasks_by_stage.get(name, []))):
        return []
    reviews = [key for key, stage in progress.workflow.stages.items() if stage.reviews == name]
    verdicts = [child for key in (name, *reviews) for child in _list_rejections(progress, key)]
    latest = max(verdicts, key=lambda child: child.number, default=None)
    return [previous[-1].pk, latest.pk] if latest and latest.number > previous[-1].number else []


def _list_rejections(progress: WorkflowProgress, name: str) -> list[Task]:
    verdicts = filter_by_role(progress.rejected_tasks_by_stage.get(name, []), SubtaskRole.REVIEW, SubtaskRole.CHECK)
    return [child for child in verdicts if child.status == TaskStatus.RESOLVED and not get_review_verdict(child)[0]]
