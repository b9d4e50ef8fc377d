"""Faults in and around a commit stay with the task that caused them."""

import pytest
from django.db import OperationalError

from boards.cards.models.board import Board
from boards.cards.models.task import Task
from boards.cards.runtime_config import _runtime_config_cache
from boards.cards.transitions import lifecycle
from boards.engine.commit import committer
from boards.engine.commit.task_cache import TaskCache, get_dirty_tasks
from boards.engine.commit.writer import writer
from boards.engine.execution import next_operation
from crews.common.exceptions import ApplicationError
from crews.config.models import Crew
from tests.support.loopback import BlockedResponse, wait_until


def fail_to_save(monkeypatch, should_fail):
    save = TaskCache.save_boards

    def save_or_fail(cache, boards):
        boards = list(boards)
        if any(should_fail(task) for board in boards for task in get_dirty_tasks(board)):
            raise OperationalError("canceling statement due to statement timeout")
        save(cache, boards)

    monkeypatch.setattr(TaskCache, "save_boards", save_or_fail)


@pytest.mark.parametrize("failing_status", ["resolved", "running"])
def test_task_that_never_commits_is_escalated_and_the_rest_commit(app, monkeypatch, failing_status):
    app.apply_crew()
    app.apply_crew(crew="other")
    fail_to_save(monkeypatch, lambda task: (task.request.message, task.status) == ("Bad.", failing_status))

    bad_task, *good_tasks = app.submit_tasks({"message": text, "to": "general"} for text in ["Bad.", *["Good."] * 4])

    assert app.submit_and_wait(crew="other", to="general")["status"] == "resolved"
    assert app.wait_until_finished_or_blocked(bad_task)["reason"]["code"] == "internal_error"
    assert {app.wait_until_finished_or_blocked(task)["status"] for task in good_tasks} == {"resolved"}


def test_result_is_kept_while_no_task_can_be_saved(app, model, monkeypatch, caplog):
    app.apply_crew()
    model.set_replies(general=(blocked := BlockedResponse("The answer.")))
    task = app.submit_task(to="general")
    wait_until(lambda: blocked.waiter_count)
    with monkeypatch.context() as patch:
        fail_to_save(patch, lambda task: True)
        blocked.release()
        wait_until(lambda: "can't be written to" in caplog.text)

    assert app.wait_until_finished_or_blocked(task)["answer"] == "The answer."
    assert len(model.requests) == 1


@pytest.mark.parametrize("failing_function", ["log_events", "evict_inactive_trees", "dispatch"])
def test_error_after_the_transaction_applies_a_submission_once(app, monkeypatch, failing_function):
    app.apply_crew()
    wait_until(lambda: writer.is_idle)
    owner = {"log_events": committer, "evict_inactive_trees": TaskCache, "dispatch": app.worker.state}[failing_function]
    original, errors = getattr(owner, failing_function), [RuntimeError("after the commit")]

    def fail_once(*arguments):
        if errors and Task.objects.exists():
            raise errors.pop()
        original(*arguments)

    monkeypatch.setattr(owner, failing_function, fail_once)
    task = app.submit_task(to="general")
    app.advance_clock(seconds=1)

    assert app.wait_until_finished_or_blocked(task)["status"] == "resolved"
    assert (errors, Task.objects.count()) == ([], 1)


@pytest.mark.parametrize("transition", [lambda task: None, lifecycle.enqueue_task], ids=["stays", "requeues"])
def test_task_whose_transitions_never_end_is_escalated(app, monkeypatch, transition):
    app.apply_crew()
    advance = next_operation._advance_task
    monkeypatch.setattr(
        next_operation,
        "_advance_task",
        lambda task, prediction: transition(task) if task.request.message == "Bad." else advance(task, prediction),
    )
    assert app.submit_and_wait("Bad.", to="general")["reason"]["code"] == "internal_error"
    assert app.submit_and_wait(to="general")["status"] == "resolved"


def test_rejected_action_leaves_no_change(app, model):
    app.apply_crew()
    model.set_replies(general=(blocked := BlockedResponse("The answer.")))
    submitted = app.submit_task(to="general")
    wait_until(lambda: blocked.waiter_count)

    def mutate_task_and_raise(task):
        task.rating = 1
        lifecycle.escalate_task(task, "escalated", "This must not be stored.")
        raise ApplicationError("No.")

    with pytest.raises(ApplicationError):
        writer.commit_and_wait(Task.objects.get(), mutate_task_and_raise)
    blocked.release()

    task = app.wait_for_task(submitted, status="resolved")
    assert (task["rating"], task["usage"]["model_calls"]) == (None, 1)
    assert Board.objects.get().state.counters == {"status:resolved": 1, "column:done": 1}


def test_deleted_crews_secrets_are_dropped_from_memory(app):
    app.apply_crew()
    app.submit_and_wait(to="general")
    crew_id = Crew.objects.get().pk
    assert crew_id in _runtime_config_cache

    Board.objects.all().delete()

    wait_until(lambda: crew_id not in _runtime_config_cache and crew_id not in writer.committer.task_cache.boards)
