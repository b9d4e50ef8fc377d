"""Runs an agent's subtasks and questions as child tasks, and returns their outcomes as tool results."""

from collections import defaultdict
from dataclasses import replace
from uuid import UUID

from boards.cards.choices import EventKind, SubtaskRole, TaskStatus
from boards.cards.context.transcript import add_tool_result, get_latest_turn, get_task_inputs, get_transcript
from boards.cards.models.task import Task
from boards.cards.transitions import lifecycle
from boards.cards.transitions.subtasks import MAX_TREE_SIZE, create_child_task
from boards.cards.values import SubtaskSpec
from crews.agents.builtins import ASK_TEAMMATE
from crews.agents.turn import CreateSubtasks, get_pending_tool_calls
from crews.common import exact_json
from crews.config.placeholders import fill_placeholders
from crews.providers.messages import Json

MAX_VISIBLE_TASKS = 50


def create_subtasks(task: Task, action: CreateSubtasks) -> None:
    """Create a child task for each subtask or question in `action`, and suspend `task` until they finish."""
    if len(task.tree.members) + len(action.subtasks) > MAX_TREE_SIZE:
        error = f"A request may have at most {MAX_TREE_SIZE:,} subtasks in all. Finish with what you have, or escalate."
        add_tool_result(task, action.subtasks[-1].call, error, failed=True)
        return
    own_spec = task.subtask_spec or SubtaskSpec(SubtaskRole.SUBTASK)
    base_spec = SubtaskSpec(
        SubtaskRole.SUBTASK,
        turn=get_latest_turn(task).seq,
        requesting_agent=task.queue_name,
        workflow=own_spec.workflow,
        stage=own_spec.stage,
    )
    for subtask in action.subtasks:
        is_question = subtask.call.name == ASK_TEAMMATE.name
        name = task.config.get_display_name(subtask.to)
        role_spec = replace(base_spec, role=SubtaskRole.QUESTION) if is_question else base_spec
        subtask_spec = replace(
            role_spec, call_id=subtask.call.id, visible_task_ids=get_visible_task_ids(subtask.to, task, own_spec.stage)
        )
        message = "\n\n".join(filter(None, [subtask.message, _build_directive(subtask.to, task, own_spec)]))
        child = create_child_task(task, subtask.to, message, subtask_spec, f"{task.agent_name} asked for this.")
        description = f"asked {name}" if is_question else f"gave {name} a subtask"
        task.add_event(
            EventKind.SUBTASK,
            f"{task.agent_name} {description}: {subtask.message[:300]}",
            card=str(child.pk),
            to=subtask.to,
        )
    lifecycle.wait_for_children(task)


def get_visible_task_ids(agent: str, task: Task, stage: str) -> tuple[UUID, ...]:
    """Return the ids of the tasks in the tree of `task` that `agent` may see.

    An observer sees every message. Any other agent sees only those that it sent or received in `stage`.
    """
    spec = task.config.spec.agents.get(agent)
    if spec is None or not (spec.observer or stage):
        return ()

    def is_visible(member: Task, subtask_spec: SubtaskSpec) -> bool:
        if subtask_spec.role not in (SubtaskRole.QUESTION, SubtaskRole.SUBTASK, SubtaskRole.PART) and not (
            subtask_spec.role == SubtaskRole.STAGE and member.answer
        ):
            return False
        return spec.observer or (subtask_spec.stage == stage and agent in (subtask_spec.requesting_agent, member.agent))

    visible_ids = [
        member.pk
        for member in task.tree.members.values()
        if member.subtask_spec and is_visible(member, member.subtask_spec)
    ]
    return tuple(visible_ids[-MAX_VISIBLE_TASKS:])


def _build_directive(agent: str, task: Task, own_spec: SubtaskSpec) -> str:
    """Return the directive of `agent` in the stage of `own_spec`, or an empty string."""
    stage = task.config.get_stage(own_spec.workflow, own_spec.stage)
    directive = next((seat.directive for seat in (stage and stage.agents) or () if seat.agent == agent), "")
    return directive and f"Your part in this stage: {fill_placeholders(directive, get_task_inputs(task))}"


def collect_subtask_results(task: Task, children: list[Task]) -> None:
    """Answer each pending tool call of `task` with the outcomes of the `children` that it created."""
    tasks_by_call_id = defaultdict(list)
    for child in children:
        tasks_by_call_id[child.subtask_spec and child.subtask_spec.call_id].append(child)
    for call in get_pending_tool_calls(get_transcript(task))[1]:
        if call_tasks := tasks_by_call_id.get(call.id):
            is_question = call.name == ASK_TEAMMATE.name
            first = call_tasks[0]
            if is_question and first.status == TaskStatus.RESOLVED:
                add_tool_result(task, call, first.answer or "", seconds=0.0)
            else:
                outcomes = exact_json.dumps([_serialize_subtask_outcome(member) for member in call_tasks])
                add_tool_result(task, call, outcomes, failed=is_question, seconds=0.0)


def _serialize_subtask_outcome(child: Task) -> Json:
    outcome: Json = {
        "agent": child.route and child.route.to,
        "message": child.request.message[:200],
        "status": child.status,
    }
    if child.status == TaskStatus.RESOLVED:
        return outcome | {"answer": child.answer}
    writes = [f"{write.tool}: {write.status}" for write in child.tree.writes if write.task_id == child.pk]
    outcome["reason"] = child.reason.message if child.reason else "A person cancelled it."
    return outcome | ({"writes": writes} if writes else {})
