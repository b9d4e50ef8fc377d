"""Runs are Celery tasks, and the database decides which of their messages count."""

import pytest
from celery.worker.state import active_requests
from django.conf import settings

from boards.engine.broker import RUN_TASK_NAME, broker
from boards.engine.commit.placement import MAX_RUNS_PER_MESSAGE, Placement, PlacementKind
from tests.support.loopback import BlockedResponse, wait_until
from tests.support.model import build_classifier_reply, build_tool_call
from tests.support.tasks import freeze_clock

HANDOFF_CALL = build_tool_call("delegate_task", agent="billing", reason="Theirs.", summary="")


def list_active_runs():
    """Return the Celery task's id and the card's id of each run in this process's active Celery tasks."""
    requests = [request for request in list(active_requests) if request.name == RUN_TASK_NAME]
    return [(request.id, task_id) for request in requests for _, task_id, _ in request.args[0]]


@pytest.fixture
def messages(app, monkeypatch):
    """The messages that commits publish, which reach the broker only when the test passes them to `publish`."""

    class HeldMessages(list):
        publish = broker.publish_runs

    held_messages = HeldMessages()
    monkeypatch.setattr(broker, "publish_runs", held_messages.extend)
    return held_messages


def test_each_run_is_an_active_celery_task_until_its_agent_hands_off_or_answers(app, model):
    app.apply_crew()
    handoff, answer = BlockedResponse(HANDOFF_CALL), BlockedResponse("Done.")
    model.set_replies(technical=handoff, billing=answer)
    task = app.submit_task(to="technical")

    wait_until(lambda: handoff.waiter_count)
    ((first_celery_id, first_task_id),) = list_active_runs()
    handoff.release()
    wait_until(lambda: answer.waiter_count and len(list_active_runs()) == 1)
    ((second_celery_id, second_task_id),) = list_active_runs()
    answer.release()

    assert first_task_id == second_task_id == task["id"]
    assert first_celery_id != second_celery_id
    app.wait_for_task(task, answer="Done.")
    wait_until(lambda: not list_active_runs())


def test_cancel_ends_the_celery_task(app, model):
    app.apply_crew()
    model.set_replies(general=(blocked := BlockedResponse("Too late.")))
    task = app.submit_task(to="general")
    wait_until(lambda: blocked.waiter_count)

    app.post_task_action(task, "cancel")

    wait_until(lambda: not list_active_runs())


def test_repeated_and_outdated_messages_run_nothing_again(app, model, messages):
    app.apply_crew()
    model.set_replies(technical=HANDOFF_CALL, billing="Done.")
    task = app.submit_task(to="technical")

    for message_count in (1, 2):
        wait_until(lambda message_count=message_count: len(messages) == message_count)
        messages.publish(messages * 3)

    app.wait_for_task(task, answer="Done.")
    wait_until(lambda: not list_active_runs())
    assert len(model.requests) == 2


def test_recovery_sweep_starts_a_run_whose_message_was_lost(app, messages, monkeypatch):
    monkeypatch.setattr("boards.engine.worker.poller.RECOVERY_INTERVAL", 0.1)
    app.apply_crew()

    task = app.submit_task(to="general")

    assert task["reason"] == {"code": "waiting_for_worker", "message": "Waiting for a worker. It is next."}
    app.wait_for_task(task, status="resolved")
    assert len(messages) == 1


def test_run_that_is_paused_before_its_message_arrives_does_not_start(app, model, messages):
    app.apply_crew()
    task = app.submit_task(to="general")
    app.post("crews/support/pause/")

    messages.publish(messages)

    wait_until(lambda: not app.worker.state.reserved_runs)
    assert (app.get_task(task)["reason"]["code"], model.requests) == ("paused", [])


def test_agent_with_a_queue_waits_for_a_worker_of_that_queue_unless_embedded(app):
    app.apply_crew(agents={"general": {"queue": "payments"}})
    task = app.submit_task(to="general")
    if settings.EMBEDDED:
        app.wait_for_task(task, status="resolved")
    else:
        assert task["reason"]["message"] == "No worker takes the queue “payments”. It is next."


def test_full_worker_gives_free_slots_by_priority_and_deadline_across_crews(app, model):
    app.worker.state.max_executions = 2
    for slug in ("support", "second", "third"):
        app.apply_crew(crew=slug, agents={"general": {"max_concurrent_tasks": 100}})
    first, second = BlockedResponse("Done."), BlockedResponse("Done.")
    model.set_replies(router=build_classifier_reply("general"), general=[first, second, "Done."])
    tasks = app.submit_tasks([{"message": "<low>", "to": "general", "priority": "low"}] * 10)
    wait_until(lambda: first.waiter_count and second.waiter_count)
    tasks += app.submit_tasks([{"message": "<normal>", "to": "general"}], "second")
    tasks += app.submit_tasks([{"message": "<critical>", "priority": "critical"}], "third")

    first.release()

    wait_until(lambda: len(model.get_requests("general")) == len(tasks))
    second.release()
    names = ("<low>", "<normal>", "<critical>")
    order = [name for request in model.get_requests("general") for name in names if name in request.text]
    assert order == ["<low>", "<low>", "<critical>", "<normal>", *["<low>"] * 8]


@pytest.mark.parametrize(
    ("run_count", "consumer_count", "expected_sizes"),
    [(1, 3, [1]), (12, 3, [4, 4, 4]), (MAX_RUNS_PER_MESSAGE + 2, 1, [17, 17]), (100, 2, [25] * 4)],
)
def test_runs_of_one_commit_share_as_few_messages_as_occupy_every_worker(run_count, consumer_count, expected_sizes):
    messages = Placement(PlacementKind.SHARED, "default", consumer_count).build_messages(list(range(run_count)))
    assert [len(message.runs) for message in messages] == expected_sizes


def test_queue_that_was_just_blocked_admits_only_a_few_runs_at_once(app, model, messages):
    app.apply_crew(agents={"general": {"max_concurrent_tasks": 100, "max_rpm": 1}})
    freeze_clock(app)
    app.submit_tasks([{"message": "Hello.", "to": "general"}] * 30)
    messages.publish([messages.pop()])
    wait_until(lambda: model.requests and not app.worker.state.reserved_runs)

    app.advance_clock(minutes=1)

    wait_until(lambda: messages)
    assert [len(message.runs) for message in messages] == [4]
