"""Checking text for the requester against the write ledger, so that it claims no action that did not happen."""

from collections.abc import Callable, Iterator
from functools import partial

from boards.approvals.choices import WriteStatus
from boards.cards.choices import StepKind
from boards.cards.models.history import Step
from boards.cards.models.task import Task
from crews.agents.claims import CompletedWrite, has_suspect_claim
from crews.agents.compaction import truncate_middle
from crews.agents.data_tags import wrap_untrusted_text
from crews.common import exact_json
from crews.tools.catalog import get_tool_specs

_LEDGER_LINE_TOKENS = 500
_WRITE_OUTCOMES: dict[str, str] = {WriteStatus.DONE: "done", WriteStatus.FAILED: "failed, so it did not happen"}


def _is_claim_check_enabled(task: Task) -> bool:
    """Return whether the task's answer is checked. A subtask's is left to the task that answers the requester."""
    is_for_requester = task.subtask_spec is None or task.subtask_spec.reaches_requester
    return is_for_requester and (task.config.spec.check_claims or task.latest_config.spec.check_claims)


def build_claim_detector(task: Task) -> Callable[[str], bool]:
    """Return a function that says whether a text needs the judge. It holds no reference to `task`."""
    if not _is_claim_check_enabled(task):
        return lambda _: False
    steps = list(_get_write_steps(task))
    if _has_recent_unsuccessful_write(task, steps):
        return lambda _: True
    return partial(has_suspect_claim, writes=_get_backing_writes(task, steps), request=task.request.message)


def _has_recent_unsuccessful_write(task: Task, steps: list[Step]) -> bool:
    """Return whether a write was rejected, failed or has an unknown outcome since the requester was last answered."""
    since = task.tree.latest_message_time
    return any(write.status != WriteStatus.DONE for write in task.tree.writes if write.created_at >= since) or any(
        step.data["failed"] and step.at >= since for step in steps
    )


def _get_backing_writes(task: Task, steps: list[Step]) -> list[CompletedWrite]:
    """Return the writes that can back a claim with no judge, which none can once any write has been unsuccessful.

    A write from before the requester's latest message is left out, since that message may ask for another like it.
    """
    if any(step.data["failed"] for step in steps) or any(
        write.status != WriteStatus.DONE for write in task.tree.writes
    ):
        return []
    since = task.tree.latest_message_time
    calls = [(write.tool, write.arguments, write.result) for write in task.tree.writes if write.created_at >= since]
    if task.is_evaluation:  # its writes are simulated, and have steps but no ledger
        calls = [(step.data["name"], {"arguments": step.data["arguments"]}, step.data["content"]) for step in steps]
    return [
        CompletedWrite(name, _get_tool_description(task, name), arguments, result) for name, arguments, result in calls
    ]


def describe_ledger(task: Task) -> str:
    """Return every write that the task's tree has attempted, with its outcome, as evidence for the judge."""
    lines = [
        f"{_WRITE_OUTCOMES.get(write.status, 'outcome unknown')}: {write.tool} {exact_json.dumps(write.arguments)}"
        f" -> {write.result}"
        for write in task.tree.writes
    ]
    for step in _get_write_steps(task):
        if step.seconds is None or task.is_evaluation:  # it was never sent, so the ledger lacks it
            outcome = _WRITE_OUTCOMES[WriteStatus.FAILED if step.data["failed"] else WriteStatus.DONE]
            lines.append(f"{outcome}: {step.data['name']} {step.data['arguments']} -> {step.data['content']}")
    return wrap_untrusted_text(
        "ledger", "\n".join(truncate_middle(line, _LEDGER_LINE_TOKENS) for line in lines) or "No write was made."
    )


def _get_write_steps(task: Task) -> Iterator[Step]:
    """Yield the result step of every call to a write tool in the tree of `task`."""
    for member in task.tree.members.values():
        for step in member.steps:
            if step.kind == StepKind.TOOL and any(
                spec.is_write for spec in get_tool_specs(step.data["name"], member.config, task.latest_config)
            ):
                yield step


def _get_tool_description(task: Task, tool_name: str) -> str:
    return " ".join(spec.description for spec in get_tool_specs(tool_name, task.config))
