"""A simulation of two workers around the real committer, with a clock, model and shop that the test controls."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count

from django.db.models import Q

from boards.approvals.models import Approval, GlobalSettings
from boards.approvals.services import update_global_settings
from boards.approvals.transitions.writes import record_write_outcome
from boards.cards.models.task import Task
from boards.cards.serializers.requests import Submission
from boards.cards.transitions.intake import create_tasks, validate_submission
from boards.engine.commit.committer import Committer
from boards.engine.commit.mutations import Mutation, build_claim_mutation
from boards.engine.commit.worker_state import WorkerState
from boards.engine.execution import tool_calls
from boards.engine.execution.next_operation import handle_model_failure, handle_model_response
from boards.engine.operations import Execution, ModelCallOperation, ReadToolsOperation, WriteToolOperation
from crews.accounts.actor import CLI_ACTOR
from crews.config.document import build_json_document
from crews.config.models import Crew
from crews.config.services.apply import apply_crew
from crews.providers.messages import ModelCallError, ModelReply, ToolCall, Usage
from crews.tools.outcome import ToolOutcome
from tests.support.crews import CUSTOMER_ATTRIBUTES, build_support_crew
from tests.support.model import build_classifier_reply

CONCURRENCY_LIMITS = {"billing": 2, "technical": 1, "general": 1}
DAILY_COST, MAX_COST, APPROVAL_THRESHOLD = 0.5, 0.17, 50
_ids = count(1)


@dataclass(eq=False)
class PendingOperation:
    committer: Committer
    execution: Execution
    outcome: str  # the status that a write's sender will receive


class SimulatedBroker:
    """Holds the published runs until the test delivers them."""

    def __init__(self):
        self.is_working = False
        self.runs = []

    def publish_runs(self, messages):
        self.runs += [run for message in messages for run in message.runs]

    def broadcast_poll(self):
        pass


class EngineSimulator:
    def __init__(self, idempotent):
        self.idempotent = idempotent
        self.now = datetime(2030, 1, 1, 6, tzinfo=UTC)
        self.pending_operations = []
        self.root_ids = []
        self.model_calls = Counter()
        self.shop_applies_write, self.write_outcome = True, "done"
        self.refunds = []  # those that the shop applied: (idempotency key, root task id, amount)
        slug, price = f"crew{next(_ids)}", {"price": {"input": 0, "output": 1000}}
        agent = {"max_output_tokens": 20, "max_iter": 6, "max_retry_limit": 1, "tools": ["get_account", "issue_refund"]}
        document = build_support_crew(
            "http://shop.invalid",
            crew=slug,
            routing={"overflow_after": 10},
            limits={"daily_cost": DAILY_COST, "max_cost": MAX_COST, "max_handoffs": 2},
            models={f"openai/{name}": price for name in CONCURRENCY_LIMITS}
            | {"openai/router": {"price": {"input": 1, "output": 1}}},
            agents={name: agent | {"max_concurrent_tasks": limit} for name, limit in CONCURRENCY_LIMITS.items()},
            tools={"issue_refund": {"idempotent": idempotent, "approval": f"amount > {APPROVAL_THRESHOLD}"}},
        )
        update_global_settings(CLI_ACTOR, writes_enabled=True, paused=False)
        apply_crew(build_json_document(document), CLI_ACTOR)
        self.crew = Crew.objects.get(slug=slug)
        self.broker = SimulatedBroker()
        self.web_committer = Committer(clock=lambda: self.now)
        self.workers = [self._create_worker(), self._create_worker()]

    def _create_worker(self):
        # A cancelled operation stays pending here, since its result may already have been submitted.
        worker_state = WorkerState(
            next(_ids), 3, lambda started, _: [self._start_operation(worker, execution) for execution in started]
        )
        worker_state.lease_deadline = math.inf
        worker = Committer(worker_state, lambda: self.now, self.broker)
        return worker

    def replace_worker(self, dead_worker):
        self.pending_operations = [
            pending for pending in self.pending_operations if pending.committer is not dead_worker
        ]
        self.workers[self.workers.index(dead_worker)] = self._create_worker()

    def _start_operation(self, worker, execution):
        self.pending_operations.append(PendingOperation(worker, execution, self.write_outcome))
        self.model_calls[execution.task_id] += isinstance(execution.operation, ModelCallOperation)
        if isinstance(execution.operation, WriteToolOperation):
            self._receive_refund(execution.operation.write_id, execution.task_id, execution.operation.arguments)

    def _receive_refund(self, key, task_id, arguments):
        assert GlobalSettings.get_current().writes_enabled
        is_repeat = key in [refund_key for refund_key, _, _ in self.refunds]
        assert self.idempotent or not is_repeat, "a write was sent again after it had taken effect"
        if self.shop_applies_write and not is_repeat:
            root = Task.objects.get(pk=task_id).root_id or task_id
            amounts = [amount for _, owner, amount in self.refunds if owner == root] + [arguments["amount"]]
            approved = Approval.objects.filter(Q(task=root) | Q(task__root=root), status="approved")
            unapproved = Counter(amounts) - Counter(approval.arguments["amount"] for approval in approved)
            assert unapproved.total() <= 1, "a limit was passed in pieces"
            assert max(unapproved, default=0) <= APPROVAL_THRESHOLD, "a refund was made without its approval"
            self.refunds.append((key, root, arguments["amount"]))

    def commit_action(self, committer, task_id, action):
        """Commit `action` on `task_id`, or on the board if that is None, and return its result or error."""
        mutation = Mutation(self.crew.pk, task_id, action)
        return committer.commit_batch([mutation]).results[mutation]

    def submit_task(self, committer, **fields):
        submission = validate_submission(
            self.crew.config, Submission(message="Help.", attributes=CUSTOMER_ATTRIBUTES, **fields)
        )
        self.root_ids += self.commit_action(
            committer, None, lambda board: create_tasks(board, [submission], CLI_ACTOR, None)
        )

    def advance_clock(self, seconds):
        self.now += timedelta(seconds=seconds)
        for worker in self.workers:
            worker.commit_batch([], [self.crew.pk])

    def deliver_run(self, worker, run):
        worker.commit_batch([build_claim_mutation(run)])

    def complete_operation(self, pending, response_name):
        """Commit the result of `pending`, and return the mutation, which the test may commit again."""
        self.pending_operations.remove(pending)
        mutation = Mutation(
            self.crew.pk, pending.execution.task_id, _build_result_action(pending, response_name), pending.execution
        )
        pending.committer.commit_batch([mutation])
        return mutation


def _build_result_action(pending, response_name):
    match operation := pending.execution.operation:
        case WriteToolOperation():
            outcome = ToolOutcome(pending.outcome, "From the shop.")
            return lambda task: record_write_outcome(task, operation.write_id, operation.attempt_number, outcome, 1)
        case ReadToolsOperation():
            outcome = ToolOutcome("done", "{}")
            return lambda task: [tool_calls.handle_tool_result(task, use.call, outcome, 1) for use in operation.uses]
    if response_name in MODEL_FAILURES:
        return partial(handle_model_failure, failure=ModelCallError(response_name, "It failed."), seconds=1)
    text = (
        build_classifier_reply("billing")
        if operation.call.model == "openai/router"
        else MODEL_RESPONSES[response_name][0]
    )
    calls = tuple(
        ToolCall(f"call{next(_ids)}", name, json.dumps(arguments))
        for name, arguments in MODEL_RESPONSES[response_name][1:]
    )
    return partial(handle_model_response, reply=ModelReply(text, calls, usage=Usage(100, 20)), seconds=1)


_SMALL_REFUND, _LARGE_REFUND = ("issue_refund", {"amount": 20}), ("issue_refund", {"amount": 80})
MODEL_FAILURES = ("server_error", "timeout", "rate_limited", "credentials")
MODEL_RESPONSES = {
    "refund": ("", _SMALL_REFUND),
    "refund much": ("", _LARGE_REFUND),
    "refund twice": ("", _SMALL_REFUND, _SMALL_REFUND),
    "read and refund": ("", ("get_account", {}), _SMALL_REFUND),
    "hand off": ("", ("delegate_task", {"agent": "technical", "reason": "Theirs.", "summary": ""})),
    "split": (
        "",
        ("create_subtasks", {"subtasks": [{"agent": to, "message": "Do."} for to in ("billing", "general")]}),
    ),
    "ask a teammate": ("", ("ask_teammate", {"agent": "technical", "question": "Why?"})),
    "ask the requester": ("", ("ask_requester", {"question": "Which?"})),
    "escalate": ("", ("escalate", {"reason": "Unsure.", "summary": ""})),
    "answer": ("Done.",),
    "nothing": ("",),
}
