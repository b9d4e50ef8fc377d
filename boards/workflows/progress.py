"""Derives the state and results of a workflow's stages from its child tasks."""

from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any, Literal

from boards.cards.choices import SubtaskRole, TaskStatus, WaitingFor
from boards.cards.context.relatives import get_author_name
from boards.cards.context.transcript import get_task_inputs
from boards.cards.models.task import Task
from boards.cards.values import is_finished_or_blocked
from crews.common import exact_json
from crews.common.exceptions import InvalidInputError
from crews.config.document import build_json_document
from crews.config.placeholders import fill_placeholders

StageState = Literal["pending", "skipped", "running", "waiting", "failed", "done"]


class WorkflowProgress:
    """A view of the workflow task `task`, with the children of its current assignment grouped by stage."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.key = task.agent or ""
        self.workflow = task.config.spec.workflows[self.key]
        self.graph = task.config.graphs[self.key]
        self.tasks_by_stage: defaultdict[str, list[Task]] = defaultdict(list)  # of the current review round
        self.rejected_tasks_by_stage: defaultdict[str, list[Task]] = defaultdict(list)  # of earlier rounds
        for child in task.tree.get_children(task):
            if child.subtask_spec and child.subtask_spec.assignment_number == task.run.assignment_number:
                group = self.rejected_tasks_by_stage if child.run.is_closed else self.tasks_by_stage
                group[child.subtask_spec.stage].append(child)

    def get_stage_state(self, name: str) -> StageState:
        """Return the state of the stage `name`. `waiting` means that it is blocked on a person."""
        if not (tasks := self.tasks_by_stage.get(name)):
            return "skipped" if name in self.task.run.skipped else "pending"
        if unfinished := [task for task in tasks if not task.finished_at]:
            return (
                "waiting" if any(is_finished_or_blocked(task.status, task.reason) for task in unfinished) else "running"
            )
        if any(task.status != TaskStatus.RESOLVED for task in tasks):
            return "failed"
        if name in self.task.run.done:
            return "done"
        if self.task.finished_at:  # the workflow ended between two of the stage's steps
            return "failed"
        return "waiting" if self.task.waiting_for == WaitingFor.PERSON else "running"

    def get_result_tasks(self, name: str) -> list[Task]:
        """Return the resolved tasks that hold the result of the stage `name`, or of the stage that it reviews."""
        return filter_result_tasks(self.tasks_by_stage.get(self.graph.get_source_stage(name), []))

    def get_stage_text(self, name: str) -> str:
        """Return the answer of the stage `name`. Several agents' answers are joined under their names."""
        results = self.get_result_tasks(name)
        if len(results) == 1:
            return results[0].answer or ""
        return "\n\n".join(f"**{get_author_name(task)}**\n\n{task.answer}" for task in results)

    def get_stage_output(self, name: str) -> Any:
        """Return the structured output of the stage `name`, or None unless exactly one task holds its result."""
        results = self.get_result_tasks(name)
        return _get_task_output(results[0]) if len(results) == 1 else None

    def get_upstream_values(self, name: str) -> dict[str, Any]:
        """Map each completed ancestor of the stage `name` to its structured output, or else to its text."""
        done = self.graph.ancestors[name].intersection(self.task.run.done)
        return {
            key: self.get_stage_text(key) if self.get_stage_output(key) is None else self.get_stage_output(key)
            for key in done
        }

    def get_output_files(self) -> dict[str, str]:
        """Map the `output_file` name of each completed stage to the stage's text."""
        inputs = get_task_inputs(self.task)
        files = dict[str, str]()
        for key, stage in self.workflow.stages.items():
            if stage.output_file and key in self.task.run.done:
                name = PurePosixPath(fill_placeholders(stage.output_file, inputs).replace("\\", "/")).name or key
                files[f"{key}-{name}" if name in files else name] = self.get_stage_text(key)
        return files


def get_workflow_progress(task: Task) -> WorkflowProgress | None:
    return WorkflowProgress(task) if task.agent in task.config.spec.workflows else None


def _get_task_output(task: Task) -> Any:
    """Return the structured output of `task`, or the JSON object that a person gave as its answer."""
    answer = task.answer or ""
    if task.output is not None or not task.holder or not answer.lstrip().startswith("{"):
        return task.output
    try:
        return build_json_document(exact_json.loads(answer)).data
    except ValueError, RecursionError, InvalidInputError:
        return None


def filter_result_tasks(tasks: list[Task]) -> list[Task]:
    return [
        task
        for task in tasks
        if task.subtask_spec and task.subtask_spec.gives_result and task.status == TaskStatus.RESOLVED
    ]


def filter_by_role(tasks: list[Task], *roles: SubtaskRole) -> list[Task]:
    return [task for task in tasks if task.subtask_spec and task.subtask_spec.role in roles]
