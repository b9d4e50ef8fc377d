"""Text that leaves an agent, once its guardrails have passed it: answers, handoff notes, questions and subtasks."""

from collections.abc import Callable, Iterable

from boards.approvals.transitions import approvals
from boards.budgets.limits import enforce_handoff_limit
from boards.cards.choices import EventKind
from boards.cards.context.resolved_agent import needs_answer_approval
from boards.cards.context.transcript import add_tool_result, add_transcript_note, get_transcript
from boards.cards.models.task import Task
from boards.cards.transitions import conversation, lifecycle
from boards.cards.transitions.assignment import hand_off_task
from boards.cards.values import HandoffNote
from boards.engine.execution.agent import guardrail_checks
from boards.engine.operations import Operation
from crews.agents.answer_marker import strip_answer_markers
from crews.agents.guardrails import OutputValidationError, parse_structured_output
from crews.agents.resolved_agent import ResolvedAgent
from crews.agents.turn import Handoff, get_pending_tool_calls
from crews.common import exact_json
from crews.providers.messages import Json, ToolCall


def skip_other_calls(task: Task, call: ToolCall, result: str) -> None:
    """Answer `call` with `result`, and every other pending call of the turn with "Not run"."""
    for pending in get_pending_tool_calls(get_transcript(task))[1]:
        add_tool_result(task, pending, result if pending == call else "Not run.", failed=pending != call)


def handle_answer(task: Task, agent: ResolvedAgent, text: str) -> Operation | None:
    """Check the answer `text` against the output schema and guardrails, then send it, request approval or reject it.

    Return the operation for a check that is still due.
    """
    output = verdict = None
    if agent.spec.output is not None:
        try:
            output = parse_structured_output(agent, text)
            text = exact_json.dumps(output)
        except OutputValidationError as error:
            verdict = guardrail_checks.GuardrailRejected(str(error))
    match result := verdict or guardrail_checks.check_guardrails(task, agent, text, is_for_requester=True):
        case guardrail_checks.GuardrailRejected(feedback):
            add_transcript_note(task, f"Your answer failed a check and was not sent. Write it again. {feedback}")
            _record_guardrail_failure(task, agent, "answer", feedback)
        case guardrail_checks.GuardrailPassed() if needs_answer_approval(task):
            approvals.request_draft_approval(task, text, output)
        case guardrail_checks.GuardrailPassed():
            conversation.send_answer(task, text, output)
        case _:
            return result
    return None


def handle_handoff(task: Task, agent: ResolvedAgent, handoff: Handoff) -> Operation | None:
    """Hand `task` off once the note in `handoff` passes the guardrails.

    Return the operation for a check that is due.
    """
    data = exact_json.dumps(handoff.data) if handoff.data else ""

    def send_handoff() -> None:
        if enforce_handoff_limit(task, handoff.to):
            hand_off_task(task, HandoffNote(agent.agent, handoff.to, handoff.reason, handoff.summary, handoff.data))

    text = f"{handoff.reason}\n{handoff.summary}\n{data}".strip()
    return send_after_guardrails(task, agent, "handoff note", text, [handoff.call], send_handoff)


def ask_requester(task: Task, agent: ResolvedAgent, call: ToolCall, arguments: Json) -> Operation | None:
    """Send the question in `arguments` once it passes the guardrails. Return the operation for a check that is due."""
    question = strip_answer_markers(arguments["question"]) if has_marker_instruction(task) else arguments["question"]

    def send_question() -> None:
        skip_other_calls(task, call, "Your question was sent.")
        conversation.send_question(task, question)

    if not question.strip():
        add_tool_result(task, call, "The question is empty.", failed=True)
        return None
    return send_after_guardrails(task, agent, "question", question, [call], send_question, is_for_requester=True)


def send_after_guardrails(
    task: Task,
    agent: ResolvedAgent,
    label: str,
    text: str,
    calls: Iterable[ToolCall],
    send: Callable[[], None],
    is_for_requester: bool = False,
) -> Operation | None:
    """Call `send` if `text` passes the guardrails, or answer `calls` with the feedback if it fails.

    Return the operation for a check that is still due. `label` names the text in messages, such as "handoff note".
    """
    match result := guardrail_checks.check_guardrails(task, agent, text, is_for_requester):
        case guardrail_checks.GuardrailRejected(feedback):
            for call in calls:
                add_tool_result(task, call, f"Your {label} failed a check. Write it again. {feedback}", failed=True)
            _record_guardrail_failure(task, agent, label, feedback)
        case guardrail_checks.GuardrailPassed():
            send()
        case _:
            return result
    return None


def _record_guardrail_failure(task: Task, agent: ResolvedAgent, label: str, feedback: str) -> None:
    """Count a rejected text, and escalate `task` once the count exceeds `guardrail_max_retries`."""
    task.run.guardrail_failure_count += 1
    task.add_event(EventKind.GUARDRAIL, f"A guardrail stopped {task.agent_name}'s {label}: {feedback}")
    if task.run.guardrail_failure_count > agent.spec.guardrail_max_retries:
        message = (
            f"{task.agent_name}'s {label} failed its guardrails {task.run.guardrail_failure_count} times: {feedback}"
        )
        lifecycle.escalate_task(task, "guardrail", message)


def has_marker_instruction(task: Task) -> bool:
    """Return whether any prompt of `task` has told the model to mark the start of its answer, for streaming."""
    return bool(task.run.stream_subscribers and task.run.stream_subscribers.has_marker)
