"""What a crew did on an evaluation task, and how that differs from the case's expectations."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from boards.cards.choices import TREE_LIMIT_NAMES, EventKind, StepKind, TaskStatus, WaitingFor
from boards.cards.models.history import Event, Step
from boards.cards.models.task import Task
from boards.cards.tool_stubs import matches_subset
from boards.engine.execution.simulated_tool_calls import parse_call_arguments
from boards.evaluations.cases import Expectation, ExpectedCall
from boards.evaluations.models import TraceLine
from crews.common.names import PERSON
from crews.providers.messages import Json
from crews.secrets.redaction import Redactor
from crews.tools.catalog import get_tools
from routing.decision import FallbackCode
from routing.words import normalize_for_matching

# The reasons for a stop that are infrastructure or configuration errors, not decisions of the crew.
_EXECUTION_ERROR_CODES = (
    *("model_failed", "no_usable_reply", "internal_error", "kills_workers", "guardrail_error"),
    *("price_unknown", "missing_input", "tool_unconnected"),
)
_DELIBERATE_ESCALATION_CODES = ("escalated", "routed_to_person", "persons_step")
_MAX_TRACE_DETAIL_LENGTH = 2000
_MAX_TRACE_LINES = 300


@dataclass
class ObservedBehavior:
    task: Task
    events: list[Event]  # of its whole tree

    @cached_property
    def tasks(self) -> list[Task]:
        return list(self.task.tree.members.values())

    @cached_property
    def steps(self) -> list[Step]:
        return [step for task in self.tasks for step in task.steps]

    @cached_property
    def escalated_task(self) -> Task | None:
        return next((task for task in self.tasks if task.waiting_for == WaitingFor.PERSON), None)

    @property
    def destination(self) -> str | None:
        return self.task.agent or ((self.escalated_task.team or PERSON) if self.escalated_task else None)

    @property
    def answer(self) -> str | None:
        """The task's answer or, if it has none, its last question to the requester."""
        questions = (event.data["question"] for event in reversed(self.events) if event.kind == EventKind.ASKED)
        return self.task.answer if self.task.answer is not None else next(questions, None)

    @property
    def approvals(self) -> list[str]:
        return [event.message for event in self.events if event.kind == EventKind.APPROVAL_SKIPPED]

    @property
    def cost(self) -> float | None:
        return None if any(task.spent.unpriced for task in self.tasks) else sum(task.spent.cost for task in self.tasks)

    @property
    def execution_error(self) -> str | None:
        """The message of the error that kept the case from running, or None."""
        for task in self.tasks:
            had_no_turn = not any(step.kind == StepKind.TURN for step in task.steps)
            if task.reason and (
                task.reason.code in _EXECUTION_ERROR_CODES or (had_no_turn and task.reason.code in TREE_LIMIT_NAMES)
            ):
                return task.reason.message
        failed = (event.message for event in self.events if event.data.get("code") == FallbackCode.CLASSIFIER_FAILED)
        return next(failed, None)

    @property
    def _accepted_calls(self) -> Iterator[Json]:
        """The tool calls that have no failed result. A built-in tool that succeeds may store no result at all."""
        for task in self.tasks:
            failed = {
                (step.assignment_number, step.data["call_id"])
                for step in task.steps
                if step.kind == StepKind.TOOL and step.data["failed"]
            }
            for step in (step for step in task.steps if step.kind == StepKind.TURN):
                yield from (call for call in step.data["calls"] if (step.assignment_number, call["id"]) not in failed)

    def iterate_failures(self, expect: Expectation) -> Iterator[str]:
        """Yield a message for each expectation in `expect` that the task did not meet."""
        yield from self._iterate_outcome_failures(expect)
        executed_calls = [step.data for step in self.steps if step.kind == StepKind.TOOL and step.seconds is not None]
        requested_calls = [call for step in self.steps if step.kind == StepKind.TURN for call in step.data["calls"]]
        for expected in expect.tools:
            calls = executed_calls if expected.name in get_tools(self.task.config) else list(self._accepted_calls)
            if not any(_matches_expected_call(expected, call) for call in calls):
                actual_arguments = [call["arguments"] for call in calls if call["name"] == expected.name]
                yield f"{_describe_expected_call(expected)} was not called." + (
                    f" It was called with {actual_arguments[0]}." if actual_arguments else ""
                )
        for forbidden in expect.not_tools:
            if any(_matches_expected_call(forbidden, call) for call in (*requested_calls, *executed_calls)):
                yield f"{_describe_expected_call(forbidden)} was called, and must not be."
        answer = normalize_for_matching(self.answer or "")
        if self.answer is None and (expect.contains or expect.judge):
            yield "There is no answer to check."
        else:
            yield from (
                f"The answer lacks “{text}”." for text in expect.contains if normalize_for_matching(text) not in answer
            )
        yield from (
            f"The answer holds “{text}”." for text in expect.not_contains if normalize_for_matching(text) in answer
        )

    def _iterate_outcome_failures(self, expect: Expectation) -> Iterator[str]:
        task = self.task
        config = task.config
        expected = expect.to and (config.find_destination(expect.to) or expect.to)
        is_escalated_as_expected = self.escalated_task and expected in (PERSON, self.escalated_task.team or PERSON)
        if expected and expected != self.destination and not is_escalated_as_expected:
            yield f"It went to {self.destination or 'several agents'}, not {expected}."
        reason = (self.escalated_task or task).reason
        if task.status in (TaskStatus.FAILED, TaskStatus.CANCELLED):
            yield f"The card {task.status}. {reason.message if reason else ''}".strip()
        elif expect.escalates and not self.escalated_task:
            yield "It did not go to a person."
        elif self.escalated_task and reason and not (expect.escalates or config.is_human_destination(expected)):
            allows_escalation = expect.escalates is None and expect.model_dump(exclude_defaults=True)
            if not (allows_escalation and reason.code in _DELIBERATE_ESCALATION_CODES):
                yield f"It went to a person. {reason.message}"

    def build_trace(self, redactor: Redactor) -> list[TraceLine]:
        numbers = {task.pk: task.number for task in self.tasks}
        records: list[Event | Step] = [*self.events, *self.steps]
        records.sort(key=lambda record: (record.at, numbers[record.task_id], record.seq))
        lines = [line for line in map(self._build_trace_line, records) if line]
        return [
            TraceLine(kind, redactor.redact_text(message), redactor.redact_value(detail)[:_MAX_TRACE_DETAIL_LENGTH])
            for kind, message, detail in lines[:_MAX_TRACE_LINES]
        ]

    def _build_trace_line(self, record: Event | Step) -> tuple[str, str, str] | None:
        """Return the kind, message and detail of the trace line for `record`, or None if the trace omits it."""
        data = record.data
        if isinstance(record, Event):
            is_noise = record.kind in (EventKind.PROGRESS, EventKind.SUBMITTED)
            return None if is_noise else (record.kind, record.message, data.get("answer") or data.get("summary") or "")
        agent_name = self.task.config.get_display_name(record.agent) if record.agent else "The router"
        match record.kind:
            case StepKind.TURN if data["calls"]:
                detail = "\n".join(f"{call['name']} {call['arguments']}" for call in data["calls"])
                return "turn", f"{agent_name} chose {', '.join(call['name'] for call in data['calls'])}.", detail
            case StepKind.TOOL:
                was_sent = record.seconds and data["name"] in get_tools(self.task.config)
                name = data["name"]
                if was_sent:
                    name += ", which the case has not recorded, was really called and"
                return "tool", f"{name} {'failed' if data['failed'] else 'replied'}.", data["content"]
            case StepKind.FAILURE:
                return "failed", "A model call failed.", data["error"]
        return None


def _matches_expected_call(expected: ExpectedCall, call: Json) -> bool:
    return call["name"] == expected.name and matches_subset(expected.arguments, parse_call_arguments(call["arguments"]))


def _describe_expected_call(call: ExpectedCall) -> str:
    return f"{call.name} with {json.dumps(call.arguments, ensure_ascii=False)}" if call.arguments else call.name
