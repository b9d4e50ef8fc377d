"""Builds the prompt sections that show a child task's agent the other tasks in its tree."""

import json

from boards.cards.choices import StepKind, SubtaskRole
from boards.cards.models.history import Step
from boards.cards.models.task import Task
from crews.agents.data_tags import wrap_untrusted_text

MAX_OBSERVED_STEP_CHARS = 4000  # of each step that an observer sees


def get_review_verdict(review: Task) -> tuple[bool, str]:
    """Return whether `review` approved, and its feedback. A person answers `approve`, or else with feedback."""
    if isinstance(review.output, dict) and "verdict" in review.output:
        return review.output["verdict"] == "approve", str(review.output.get("feedback") or "")
    approved = (review.answer or "").strip(" .!\n").casefold() in ("approve", "approved")
    return approved, "" if approved else review.answer or ""


def get_author_name(task: Task) -> str:
    return "A person" if task.holder or task.agent is None else task.agent_name


def build_related_task_context(task: Task) -> list[str]:
    """Return the sections on the original request, visible relatives and observed work of the child `task`."""
    subtask_spec = task.subtask_spec
    root = task.tree.root
    sections = []
    if subtask_spec is None:
        return []
    if root.request.message.strip():
        request = wrap_untrusted_text("text", root.request.message)
        sections.append(f"Your work is part of this original request:\n{request}")
    sections += [
        f"It serves this part of the request:\n{wrap_untrusted_text('text', text)}"
        for text in _list_ancestor_workflow_messages(task)
    ]
    sections += [
        wrap_untrusted_text("handoff", _describe_related_task(relative, task))
        for relative in _list_visible_tasks(task)
        if not _is_indirect_stage(relative, task)
    ]
    if subtask_spec.role == SubtaskRole.WATCH and (observed_task := task.parent_task):
        lines = [] if observed_task is root else [f"The task: {observed_task.request.message}"]
        lines += filter(
            None, (_describe_observed_step(step) for step in observed_task.steps if step.seq <= subtask_spec.turn)
        )
        work = "\n".join(lines)
        sections.append(f"The work so far, ending with the turn to review:\n{wrap_untrusted_text('text', work)}")
    return sections


def _list_ancestor_workflow_messages(task: Task) -> list[str]:
    """Return the messages of the nested workflows above `task`, outermost first. Only stages can act on them."""
    parent = task.parent_task
    if not (parent and parent.parent_id and parent.agent in parent.config.spec.workflows):
        return []
    return [*_list_ancestor_workflow_messages(parent), parent.request.message]


def list_indirect_stage_results(task: Task) -> list[str]:
    """Return the results of the visible stages that `task` doesn't directly depend on. These may be summarised."""
    return [
        wrap_untrusted_text("handoff", _describe_related_task(relative, task))
        for relative in _list_visible_tasks(task)
        if _is_indirect_stage(relative, task)
    ]


def _list_visible_tasks(task: Task) -> list[Task]:
    return [task.tree.members[pk] for pk in task.subtask_spec.visible_task_ids] if task.subtask_spec else []


def _is_indirect_stage(relative: Task, reader: Task) -> bool:
    """Return whether `relative` is a stage that the stage of `reader` does not directly depend on."""
    reader_spec = reader.subtask_spec
    relative_spec = relative.subtask_spec
    if not (reader_spec and relative_spec and relative_spec.role == SubtaskRole.STAGE):
        return False
    if not (stage := reader.config.get_stage(reader_spec.workflow, reader_spec.stage)):
        return False
    graph = reader.config.graphs[reader_spec.workflow]
    direct_stages = [reader_spec.stage, *graph.predecessors[reader_spec.stage], *(stage.context or ())]
    dependencies = {*direct_stages, stage.reviews, *map(graph.get_source_stage, direct_stages)}
    return relative_spec.workflow != reader_spec.workflow or relative_spec.stage not in dependencies


def _describe_related_task(relative: Task, reader: Task) -> str:
    subtask_spec = relative.subtask_spec
    author = get_author_name(relative)
    assert subtask_spec, f"task {relative.pk} is a root, and only child tasks are shown to relatives"
    if subtask_spec.role in (SubtaskRole.REVIEW, SubtaskRole.CHECK):
        feedback = get_review_verdict(relative)[1]
        return f"{author} sent the earlier work back. Do it again, with this feedback:\n{feedback}"
    if subtask_spec.role == SubtaskRole.STAGE:
        return f"Result of the stage “{subtask_spec.stage}”, by {author}:\n{relative.answer}"
    # Use the state at the creation of `reader`, so that the prefix of its prompt never changes.
    is_answered = relative.answer is not None and relative.finished_at and relative.finished_at <= reader.created_at
    destination = relative.route.to if relative.route else ""
    reply = f"\nReply: {relative.answer}" if is_answered else ""
    return f"From {subtask_spec.requesting_agent or 'the router'} to {destination}: {relative.request.message}{reply}"


def _describe_observed_step(step: Step) -> str | None:
    data = step.data
    match step.kind:
        case StepKind.TURN:
            lines = [f"{step.agent} writes: {json.dumps(data['text'], ensure_ascii=False)}"] if data["text"] else []
            lines += [f"{step.agent} calls {call['name']} with {call['arguments']}" for call in data["calls"]]
            return "\n".join(lines)
        case StepKind.TOOL:
            outcome = "failed" if data["failed"] else "returned"
            return f"{data['name']} {outcome}: {data['content'][:MAX_OBSERVED_STEP_CHARS]}"
        case StepKind.NOTE:
            return f"{step.agent} was told: {data['text'][:MAX_OBSERVED_STEP_CHARS]}"
    return None
