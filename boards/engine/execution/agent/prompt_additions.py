"""The parts of a prompt that are not steps: the date, the streaming marker, attachments and related tasks' writes.

Each is stored with its position in the transcript, so that every request repeats the previous one and only appends.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from boards.cards.choices import StepKind
from boards.cards.context.background import describe_writes, list_related_writes
from boards.cards.models.task import Task
from boards.cards.values import PromptAddition, PromptAdditionKind
from crews.agents.prompt import Reminder
from crews.agents.resolved_agent import ResolvedAgent
from crews.providers.messages import Message, ModelReply, UserMessage

_REQUEST_KINDS = (StepKind.TURN, StepKind.FAILURE)  # the steps that record a sent request


def get_additions(task: Task, kind: PromptAdditionKind) -> dict[str, PromptAddition]:
    """Return the additions of this `kind` to the current assignment of `task`, by value."""
    additions = task.run.prompt_additions
    return {
        addition.value: addition
        for addition in additions
        if (addition.assignment_number, addition.kind) == (task.run.assignment_number, kind)
    }


def ensure_addition(task: Task, kind: PromptAdditionKind, value: str = "") -> PromptAddition:
    """Return the addition with this `kind` and `value`, after appending it to the transcript if it is new."""
    if (addition := get_additions(task, kind).get(value)) is None:
        addition = PromptAddition(task.run.assignment_number, task.seq, kind, value)
        task.run.prompt_additions = [
            *(
                existing
                for existing in task.run.prompt_additions
                if existing.assignment_number == task.run.assignment_number
            ),
            addition,
        ]
    return addition


def record_additions(task: Task, agent: ResolvedAgent, *, is_streaming: bool) -> None:
    """Store the additions that the agent's next request needs, where they are new."""
    if agent.spec.inject_date:
        ensure_addition(task, "date", task.board.now.date().isoformat())
    if is_streaming:
        ensure_addition(task, "marker")
    for write in list_related_writes(task):
        ensure_addition(task, "write", str(write.pk))


def build_transcript(task: Task, messages_by_seq: Mapping[int, Message]) -> list[Message | Reminder]:
    """Return the messages in order, with the additions and a reminder at each point where a request ended."""
    assignment_number = task.run.assignment_number
    summarised_seq = task.run.compaction.summarized_range[1]
    pending = [addition for addition in task.run.prompt_additions if addition.assignment_number == assignment_number]
    transcript: list[Message | Reminder] = []
    reminder = Reminder()

    def end_request(last_seq: int) -> None:
        nonlocal pending, reminder
        due = [addition for addition in pending if addition.after_seq <= last_seq]
        pending = [addition for addition in pending if addition.after_seq > last_seq]
        if due:
            transcript.extend(_list_added_messages(task, due))
            reminder = _update_reminder(reminder, due)
        if due or not (transcript and isinstance(transcript[-1], ModelReply | Reminder)):
            transcript.append(reminder)

    for step in task.steps:
        if step.assignment_number == assignment_number and step.seq > summarised_seq and step.kind in _REQUEST_KINDS:
            end_request(step.seq - 1)
        if step.seq in messages_by_seq:
            transcript.append(messages_by_seq[step.seq])
    end_request(task.seq)
    return transcript


def _list_added_messages(task: Task, additions: list[PromptAddition]) -> list[UserMessage]:
    messages = [UserMessage("", attachment_id=addition.value) for addition in additions if addition.kind == "file"]
    if write_ids := {addition.value for addition in additions if addition.kind == "write"}:
        messages.append(
            UserMessage(describe_writes([write for write in task.tree.writes if str(write.pk) in write_ids]))
        )
    return messages


def _update_reminder(reminder: Reminder, additions: list[PromptAddition]) -> Reminder:
    for addition in additions:
        if addition.kind == "date":
            reminder = replace(reminder, today=date.fromisoformat(addition.value))
        elif addition.kind == "marker":
            reminder = replace(reminder, asks_for_marker=True)
    return reminder
