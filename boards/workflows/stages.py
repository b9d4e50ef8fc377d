"""Runs one workflow stage as child tasks: a manager's choice of agent, the work in phases, and a verdict."""

from collections.abc import Iterable
from dataclasses import replace
from uuid import UUID

from boards.cards.choices import EventKind, SubtaskRole
from boards.cards.context.relatives import get_author_name, get_review_verdict
from boards.cards.context.transcript import get_task_inputs
from boards.cards.transitions.subtasks import create_child_task
from boards.cards.values import SubtaskSpec
from boards.workflows.progress import WorkflowProgress, filter_by_role, filter_result_tasks
from boards.workflows.reviews import get_feedback_task_ids, request_rework
from boards.workflows.subtasks import get_visible_task_ids
from crews.agents.prompt import format_destination_list
from crews.common.names import PERSON
from crews.config.placeholders import fill_placeholders

_VERDICT_INSTRUCTIONS = (
    'Reply "approve" if it will do. If not, ask for it to be revised, and say exactly what to change.'
)


class StageRunner:
    """Creates the child tasks of the stage `name` in `progress`, one step at a time."""

    def __init__(self, progress: WorkflowProgress, name: str) -> None:
        self.progress = progress
        self.name = name
        self.task = progress.task
        self.spec = progress.workflow.stages[name]
        self.stage_tasks = progress.tasks_by_stage[name]
        agents = self.task.config.spec.agents
        is_agent_stage = not (self.spec.tool or self.spec.reviews) and self.spec.agent in (None, *agents)
        self.manager = progress.workflow.manager if is_agent_stage else None

    def advance_stage(self) -> None:
        """Start the stage's next step, or mark it done. All of its existing tasks must be resolved."""
        work_tasks = filter_by_role(self.stage_tasks, SubtaskRole.STAGE, SubtaskRole.REVIEW)
        phases = self.task.config.group_seats_by_phase(self.spec)
        phase = 1 + max((child.subtask_spec.phase for child in work_tasks if child.subtask_spec), default=-1)
        verdicts = filter_by_role(self.stage_tasks, SubtaskRole.REVIEW, SubtaskRole.CHECK)
        if self.manager and not phases and not self.stage_tasks:
            self._request_manager_choice()
        elif phase < len(phases):
            for seat in phases[phase]:
                visible_ids = [
                    *(child.pk for child in work_tasks),
                    *get_visible_task_ids(seat.agent, self.task, self.name),
                ]
                self._start_work(seat.agent, seat.directive, phase, phase == len(phases) - 1, visible_ids)
        elif not work_tasks:
            self._start_work(self._resolve_assignee(), "", 0, True, [])
        elif self.manager and not filter_by_role(self.stage_tasks, SubtaskRole.CHECK):
            message = (
                f"Check the latest result of the stage “{self.name}”. {_VERDICT_INSTRUCTIONS}\n\n"
                f"Its task was:\n{self._build_message()}"
            )
            self._create_stage_task(
                self.manager,
                message,
                SubtaskSpec(SubtaskRole.CHECK),
                [child.pk for child in filter_result_tasks(work_tasks)],
            )
        elif verdicts and not get_review_verdict(verdicts[0])[0]:
            request_rework(self.progress, self.name, verdicts[0])
        else:
            self.task.run.done.append(self.name)
            approval_message = (
                f"{get_author_name(verdicts[0])} approved “{self.spec.reviews or self.name}”." if verdicts else None
            )
            self.task.add_event(
                EventKind.STAGE, approval_message or f"The stage “{self.name}” is done.", stage=self.name
            )

    def _build_message(self, directive: str = "") -> str:
        """Return the stage's instructions, with one agent's `directive` added and the inputs filled in."""
        spec = self.spec
        parts = [
            spec.task or (f"Call {spec.tool}." if spec.tool else ""),
            directive and f"Your part: {directive}",
            spec.expected_output and f"Expected output: {spec.expected_output}",
            spec.reviews and f"You are reviewing the result of the stage “{spec.reviews}”. {_VERDICT_INSTRUCTIONS}",
        ]
        return (
            fill_placeholders("\n\n".join(part.strip() for part in parts if part), get_task_inputs(self.task))
            or self.name
        )

    def _list_candidates(self) -> list[str]:
        config = self.task.config
        return [key for key in config.routable_destinations if key in config.spec.agents and key != self.manager]

    def _request_manager_choice(self) -> None:
        suggestion = f" It was written for {self.spec.agent}." if self.spec.agent else ""
        candidate_list = format_destination_list(self.task.config, self._list_candidates())
        message = (
            f"Choose the agent, by id, for the stage “{self.name}”.{suggestion}\n{candidate_list}\n\n"
            f"Its task:\n{self._build_message()}"
        )
        self._create_stage_task(self.manager, message, SubtaskSpec(SubtaskRole.ASSIGN), [])

    def _resolve_assignee(self) -> str | None:
        """Return the stage's destination, preferring the manager's choice. None leaves it to the classifier."""
        if self.spec.tool:
            return self.progress.key  # the workflow itself makes the call
        for choice in filter_by_role(self.stage_tasks, SubtaskRole.ASSIGN):
            agent_name = choice.output.get("agent") if isinstance(choice.output, dict) else choice.answer
            if (destination := self.task.config.find_destination(agent_name or "")) in (
                *self._list_candidates(),
                PERSON,
            ):
                return destination
        return self.spec.agent

    def _start_work(
        self, destination: str | None, directive: str, phase: int, gives_result: bool, visible_ids: list[UUID]
    ) -> None:
        """Create the task in which `destination` does its `directive` in `phase`, seeing the tasks `visible_ids`."""
        parent_spec = self.task.subtask_spec
        may_answer = gives_result and self.name in self.progress.graph.answer_stages
        subtask_spec = SubtaskSpec(
            SubtaskRole.REVIEW if self.spec.reviews else SubtaskRole.STAGE, phase=phase, gives_result=gives_result
        )
        subtask_spec = replace(
            subtask_spec, reaches_requester=may_answer and (parent_spec is None or parent_spec.reaches_requester)
        )
        self._create_stage_task(
            destination,
            self._build_message(directive),
            subtask_spec,
            [*visible_ids, *get_feedback_task_ids(self.progress, self.name)],
        )

    def _create_stage_task(
        self, destination: str | None, message: str, subtask_spec: SubtaskSpec, extra_visible_ids: Iterable[UUID]
    ) -> None:
        """Create a child task for `destination` that sees the stage's context and `extra_visible_ids`."""
        progress = self.progress
        task = self.task
        done = set(task.run.done)
        context_ids = (
            child.pk
            for key in progress.graph.list_context_stages(self.name)
            if key in done
            for child in progress.get_result_tasks(key)
        )
        inherited_ids = task.subtask_spec.visible_task_ids if task.subtask_spec and self.spec.context is None else ()
        visible_ids = tuple(dict.fromkeys([*inherited_ids, *context_ids, *extra_visible_ids]))
        subtask_spec = replace(subtask_spec, workflow=progress.key, stage=self.name, visible_task_ids=visible_ids)
        self.stage_tasks.append(
            create_child_task(
                task, destination, message, subtask_spec, f"{task.agent_name} reached the stage “{self.name}”."
            )
        )
