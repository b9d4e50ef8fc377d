"""A suggested reply, which a child task drafts, so that it is scheduled, budgeted and traced like other work."""

from boards.approvals.choices import WriteStatus
from boards.cards.choices import EventKind, SubtaskRole
from boards.cards.context.background import describe_writes
from boards.cards.context.transcript import queue_message
from boards.cards.models.history import Event
from boards.cards.models.task import Task
from boards.cards.transitions.resumption import upgrade_task_version
from boards.cards.transitions.subtasks import MAX_TREE_SIZE, create_child_task
from boards.cards.values import SubtaskSpec
from crews.accounts.actor import Actor
from crews.agents.data_tags import DataTag, wrap_untrusted_text
from crews.common.exceptions import ApplicationError

_MAX_QUOTED_MESSAGES = 40
_INSTRUCTION = (
    "A person on your team is handling this request. Draft their next message to the requester, in the requester's "
    "language. Look up what you need. You can't change anything, so claim no action that has not happened. "
    "Reply with the text of the message alone."
)
# By event kind: the key of the text in the event's data, the heading of the text, and its data tag.
_MESSAGE_FORMATS: dict[str, tuple[str, str, DataTag]] = {
    EventKind.REPLIED: ("message", "The requester wrote", "request"),
    EventKind.ASKED: ("question", "The requester was sent", "text"),
    EventKind.RESOLVED: ("answer", "The requester was sent", "text"),
}


def find_suggesting_agent(task: Task) -> str | None:
    """Return the agent that drafts replies for `task`: its own, or else the crew's fallback, if either is an agent."""
    if task.parent_id or task.finished_at:
        return None
    spec = task.latest_config.spec
    return next((name for name in (task.agent, spec.fallback) if name in spec.agents), None)


def get_latest_suggestion(task: Task) -> Task | None:
    return next((child for child in reversed(task.tree.get_children(task)) if child.is_suggestion), None)


def request_suggestion(task: Task, actor: Actor) -> None:
    """Have an agent draft a reply to the requester of `task`, unless one is doing so. `task` keeps its status."""
    if task.parent_id or task.finished_at:
        raise ApplicationError("A reply can be suggested only for an open card that a requester submitted.")
    if (agent := find_suggesting_agent(task)) is None:
        raise ApplicationError(
            "This card has no agent, and the crew's fallback is not one, so nobody can draft a reply."
        )
    if (latest := get_latest_suggestion(task)) and not latest.finished_at:
        return
    if len(task.tree.members) >= MAX_TREE_SIZE:
        raise ApplicationError(f"A request may have at most {MAX_TREE_SIZE:,} subtasks, including suggestions.")
    reason = f"{actor.name} asked for a suggested reply."
    child = create_child_task(task, agent, "Suggest a reply.", SubtaskSpec(SubtaskRole.SUGGESTION), reason)
    child.run.is_closed = True  # so `task` never waits for it, or reads its outcome
    upgrade_task_version(child)
    child.run.pending_messages = []  # the inherited messages are only those that an agent has read
    queue_message(child, "\n\n".join([*_describe_conversation(task), _INSTRUCTION]))
    task.add_event(EventKind.SUBTASK, reason, actor, card=str(child.pk), to=agent)


def _describe_conversation(task: Task) -> list[str]:
    """Return the prompt sections for the messages of `task` after its request, and for its completed writes."""
    events = Event.objects.filter(task=task.pk, kind__in=_MESSAGE_FORMATS).order_by("-seq")[:_MAX_QUOTED_MESSAGES]
    sections = []
    for event in reversed(list(events)):
        key, heading, tag = _MESSAGE_FORMATS[event.kind]
        sections.append(f"{heading}:\n{wrap_untrusted_text(tag, event.data[key])}")
    if writes := [write for write in task.tree.writes if write.status == WriteStatus.DONE]:
        sections.append(describe_writes(writes))
    return sections
