"""Advances a workflow task through its stages."""

from boards.approvals.transitions import approvals
from boards.cards.choices import EventKind, TaskStatus
from boards.cards.context.resolved_agent import needs_answer_approval
from boards.cards.context.transcript import consume_pending_messages, get_task_inputs
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.cards.transitions.conversation import send_answer
from boards.cards.transitions.subtasks import MAX_TREE_SIZE
from boards.workflows.progress import WorkflowProgress
from boards.workflows.stages import StageRunner
from crews.config import expressions
from crews.config.requirements import get_requirements

_NO_STAGES_LEFT_MESSAGE = (
    "Every stage has finished, so it would give the same answer. Reassign it to start again, or resolve it."
)


def advance_workflow(task: Task) -> None:
    """Start every stage of `task` that is ready, then wait for its stages, answer, or fail."""
    if _escalate_if_requirements_unmet(task):
        return
    progress = WorkflowProgress(task)
    is_reopened = bool(task.reversed_at and task.run.pending_messages)
    consume_pending_messages(task)
    if is_reopened and task.run.done and {*task.run.done, *task.run.skipped}.issuperset(progress.workflow.stages):
        lifecycle.escalate_task(task, "nothing_left", _NO_STAGES_LEFT_MESSAGE)
        return
    while task.worker is not None and _advance_next_stage(progress):
        if len(task.tree.members) > MAX_TREE_SIZE:
            message = f"A request may have at most {MAX_TREE_SIZE:,} subtasks in all."
            lifecycle.fail_task(task, "too_many_subtasks", message)
    if task.worker is None:
        return
    if any(not child.finished_at for stage_tasks in progress.tasks_by_stage.values() for child in stage_tasks):
        lifecycle.wait_for_children(task)
    else:
        _finish_workflow(progress)


def _escalate_if_requirements_unmet(task: Task) -> bool:
    requirements = get_requirements(task.config, task.agent or "")
    missing_inputs = requirements.inputs - task.request.inputs.keys()
    return lifecycle.escalate_unmet_requirements(task, missing_inputs, requirements.unconnected_tools)


def _advance_next_stage(progress: WorkflowProgress) -> bool:
    """Advance or skip the first stage of `progress` that is ready. Return False if there is none."""
    run = progress.task.run
    done = set(run.done)
    skipped = set(run.skipped)
    finished = done | skipped
    for name in progress.graph.order:
        if name in finished:
            continue
        if stage_tasks := progress.tasks_by_stage.get(name):
            if all(child.status == TaskStatus.RESOLVED for child in stage_tasks):
                StageRunner(progress, name).advance_stage()
                return True
            continue
        stage = progress.workflow.stages[name]
        predecessors = progress.graph.predecessors[name]
        is_joined = finished.issuperset(predecessors) or (stage.join == "any" and not done.isdisjoint(predecessors))
        if is_joined and progress.graph.review_dependencies[name] <= finished:
            if skip_reason := _get_skip_reason(progress, name, skipped):
                run.skipped.append(name)
                message = f"The stage “{name}” was skipped, because {skip_reason}."
                progress.task.add_event(EventKind.STAGE, message, stage=name)
            else:
                StageRunner(progress, name).advance_stage()
            return True
    return False


def _get_skip_reason(progress: WorkflowProgress, name: str, skipped: set[str]) -> str | None:
    """Return why the stage `name` must be skipped, given the `skipped` stages and its condition, or None."""
    stage = progress.workflow.stages[name]
    predecessors = progress.graph.predecessors[name]
    task = progress.task
    if (predecessors and skipped.issuperset(predecessors)) or stage.reviews in skipped:
        return "what it follows was skipped"
    if stage.when is None:
        return None
    values = {"inputs": get_task_inputs(task), "attributes": task.request.attributes}
    values |= progress.get_upstream_values(name)
    try:
        return None if expressions.parse_expression(stage.when).evaluate(values) else f"“{stage.when}” does not hold"
    except expressions.UndecidableError as error:
        return f"“{stage.when}” can't be checked: {error}"


def _finish_workflow(progress: WorkflowProgress) -> None:
    """Answer with the last completed stage, or fail if a stage failed that no `join: any` bypassed."""
    task = progress.task
    stages = progress.workflow.stages
    done = set(task.run.done)
    finished = {*task.run.done, *task.run.skipped}
    bypassed = set[str]().union(*(progress.graph.ancestors[name] for name in stages if name in done))
    if not (finished | bypassed).issuperset(stages):
        candidates = sorted(progress.graph.order, key=bypassed.__contains__)
        name, child = next(
            (stage_name, stage_task)
            for stage_name in candidates
            for stage_task in progress.tasks_by_stage.get(stage_name, ())
            if stage_task.status != TaskStatus.RESOLVED
        )
        reason = child.reason.message if child.reason else "A person cancelled it."
        lifecycle.fail_task(task, "stage_failed", f"The stage “{name}” did not finish. {reason}")
    elif last_stage := next((name for name in reversed(stages) if name in done), None):
        _send_workflow_answer(progress, last_stage)
    else:
        lifecycle.escalate_task(
            task, "nothing_ran", f"Every stage of {task.agent_name} was skipped, so there is no answer."
        )


def _send_workflow_answer(progress: WorkflowProgress, last_stage: str) -> None:
    """Answer with the result of `last_stage`.

    A tool's result may need approval here, whereas an agent's answer was approved on its own task.
    """
    task = progress.task
    text = progress.get_stage_text(last_stage)
    if progress.workflow.stages[progress.graph.get_source_stage(last_stage)].tool and needs_answer_approval(task):
        approvals.request_draft_approval(task, text)
    else:
        send_answer(task, text, progress.get_stage_output(last_stage))
