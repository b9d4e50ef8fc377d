"""The queries and commits that a task costs. The tests assert counts and not durations, so they pass on any machine."""

import asyncio
import threading
from collections import Counter
from dataclasses import dataclass

import pytest
from django.db import connections
from django.db.backends.utils import CursorWrapper

from boards.cards.models.task import Task
from boards.cards.models.tree import TaskTree
from boards.cards.serializers.requests import Submission
from boards.cards.transitions.intake import create_tasks, validate_submission
from boards.engine.commit.committer import Committer
from boards.engine.commit.mutations import Mutation
from boards.engine.commit.worker_state import WorkerState
from boards.engine.worker.operation_runner import execute_operation
from crews.accounts.actor import CLI_ACTOR
from crews.config.models import Crew
from crews.providers.call import close_clients
from crews.tools.call import close_tool_connections
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.manual_worker import ManualWorker
from tests.support.model import build_classifier_reply, build_tool_call, reply_by_turn

OPERATION_COUNT = 5  # four model calls and a tool call
RUN_COUNT = 3  # the router's and two agents'


@dataclass
class Statement:
    thread: str
    sql: str
    size: int

    @property
    def is_write(self):
        return self.sql.startswith(("INSERT", "UPDATE", "DELETE"))


@pytest.fixture
def statements(monkeypatch):
    """Every query of every thread, and each commit."""
    recorded, execute, commit = [], CursorWrapper.execute, type(connections["default"]).commit

    def record_statement(sql, values=()):
        recorded.append(Statement(threading.current_thread().name, sql, sum(len(str(value)) for value in values)))

    def record_and_execute(cursor, sql, params=None):
        if sql != "BEGIN IMMEDIATE":  # only on SQLite is it a query
            record_statement(sql, params or ())
        return execute(cursor, sql, params)

    def record_and_execute_many(cursor, sql, rows):
        record_statement(sql, [value for row in rows for value in row])
        return execute_many(cursor, sql, rows)

    execute_many = CursorWrapper.executemany
    monkeypatch.setattr(CursorWrapper, "execute", record_and_execute)
    monkeypatch.setattr(CursorWrapper, "executemany", record_and_execute_many)
    monkeypatch.setattr(type(connections["default"]), "commit", lambda self: record_statement("COMMIT") or commit(self))
    return recorded


@pytest.fixture
def triage_crew(app, model):
    """The router picks Technical, who reads the account and hands over to Billing, who answers."""
    handoff = build_tool_call("delegate_task", agent="billing", reason="The card has expired.", summary="No bug.")
    model.set_replies(
        router=build_classifier_reply("technical"),
        technical=reply_by_turn(build_tool_call("get_account"), handoff),
        billing="Pay again.",
    )
    high_concurrency = {"max_concurrent_tasks": 100}
    app.apply_crew(agents={"billing": high_concurrency, "technical": high_concurrency})


def build_lockstep_runner(app, task_count, **request):
    """Return a function that runs `task_count` tasks, finishing every operation before the next commit.

    The writer's own batches would depend on when the replies arrive.
    """
    app.stop_worker()
    crew, executions = Crew.objects.get(), []
    committer = Committer(
        WorkerState(1, 2000, lambda started, _: executions.extend(started), lease_deadline=float("inf"))
    )
    batch = [
        validate_submission(crew.config, Submission(message="I can't pay.", attributes=CUSTOMER_ATTRIBUTES, **request))
    ] * task_count
    committer.commit_batch([], [crew.pk])

    def run_tasks():
        mutations = [Mutation(crew.pk, None, lambda board: create_tasks(board, batch, CLI_ACTOR, None))]
        with asyncio.Runner() as runner:
            while mutations:
                committer.commit_batch(mutations)
                mutations = []
                while executions:
                    runner.run(execute_operation(executions.pop(), mutations.append))
            runner.run(close_clients())
            runner.run(close_tool_connections())

    return run_tasks


def list_writing_commits(statements):
    """Group `statements` by transaction, leaving out the writer's read-only polls."""
    commits, current = [], []
    for statement in statements:
        current.append(statement)
        if statement.sql == "COMMIT":
            if any(earlier.is_write for earlier in current):
                commits.append(current[:-1])
            current = []
    return commits


def filter_by_thread(thread, statements):
    return [statement for statement in statements if statement.thread.startswith(thread)]


def test_task_costs_one_commit_to_accept_and_one_for_each_run_and_call(app, triage_crew, statements):
    app.submit_and_wait(attributes=CUSTOMER_ATTRIBUTES)  # fills the caches
    statements.clear()

    assert app.submit_and_wait(attributes=CUSTOMER_ATTRIBUTES)["answer"] == "Pay again."

    commits = list_writing_commits(filter_by_thread("writer", statements))
    assert len(commits) == 1 + RUN_COUNT + OPERATION_COUNT
    assert [len(commit) for commit in commits] == [5, 4, 5, 4, 5, 4, 5, 4, 5]


@pytest.mark.parametrize("task_count", [1, 100])
def test_accepting_a_batch_makes_no_query_for_each_task(app, triage_crew, statements, task_count):
    app.stop_worker()
    app.submit_task()
    statements.clear()

    app.submit_tasks([{"message": "I can't pay."}] * task_count)

    assert len(filter_by_thread("web", statements)) <= 5
    (commit,) = list_writing_commits(filter_by_thread("writer", statements))
    assert len(commit) <= 12  # on SQLite, Django puts at most 999 values in a statement


def test_concurrent_tasks_share_their_commits_and_queries(app, triage_crew, statements):
    run_tasks = build_lockstep_runner(app, task_count=25)
    statements.clear()

    run_tasks()

    commits = list_writing_commits(filter_by_thread("MainThread", statements))
    assert len(commits) == 1 + OPERATION_COUNT
    assert sum(map(len, commits)) <= 29
    assert Counter(Task.objects.values_list("answer", flat=True)) == {"Pay again.": 25}


def test_bytes_written_grow_linearly_with_the_steps(app, model, statements):
    reads = [build_tool_call("get_account", page=page) for page in range(50)]
    pages = {"type": "object", "properties": {"page": {"type": "integer"}}}
    app.apply_crew(agents={"technical": {"max_iter": 60}}, tools={"get_account": {"parameters": pages}})
    model.set_replies(technical=reply_by_turn(*reads, "All read."))
    run_tasks = build_lockstep_runner(app, task_count=1, to="technical")
    statements.clear()

    run_tasks()

    written = [
        sum(statement.size for statement in commit)
        for commit in list_writing_commits(filter_by_thread("MainThread", statements))
    ]
    assert (Task.objects.get().answer, len(written)) == ("All read.", 102)
    assert sum(written[81:101]) < 1.1 * sum(written[1:21])


def test_workers_that_share_a_large_tree_load_only_what_the_other_changed(app, monkeypatch):
    stages = {f"s{number}": {"agent": "general", "task": "Do.", "after": []} for number in range(30)}
    app.stop_worker()
    app.apply_crew(
        workflows={"wide": {"handles": "Much.", "stages": stages}}, agents={"general": {"max_concurrent_tasks": 2}}
    )
    submitted, workers = app.submit_task(to="wide"), [ManualWorker(), ManualWorker()]
    for worker in workers:
        worker.state.max_executions = 1
        worker.claim_tasks()
    loaded_tasks, add_task = [], TaskTree.add_task
    monkeypatch.setattr(TaskTree, "add_task", lambda tree, task: loaded_tasks.append(task) or add_task(tree, task))

    for worker in workers * 15:
        worker.run_step()

    assert app.get_task(submitted)["status"] == "resolved"
    assert len(loaded_tasks) <= 4 * len(stages)
