"""Workers that die or freeze at an exact point, on either database."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from boards.cards.models.task import Task
from boards.engine.commit.committer import Committer
from boards.engine.commit.writer import writer
from boards.engine.models import Lease
from boards.engine.worker import leases
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.loopback import BlockedResponse, wait_until
from tests.support.manual_worker import ManualWorker
from tests.support.model import build_tool_call, reply_by_turn

REFUND_SCRIPT = reply_by_turn(build_tool_call("issue_refund", invoice="I-1", amount=20), "Refunded.")


@pytest.fixture
def app(app):
    app.stop_worker()
    return app


def list_event_kinds(app, task):
    return [event["kind"] for event in app.list_task_items(task, "events")]


def build_reason_predicate(code):
    return lambda task: task["reason"] and task["reason"]["code"] == code


def test_recovered_task_resumes_from_its_last_finished_step(app, model, shop):
    app.apply_crew()
    model.set_replies(technical=reply_by_turn(build_tool_call("get_account"), "You have 5 seats."))
    task = app.submit_task(to="technical", attributes=CUSTOMER_ATTRIBUTES)
    ManualWorker().claim_tasks().run_step().run_step().expire_lease()
    app.start_worker()

    app.wait_for_task(task, answer="You have 5 seats.")
    assert ([request.turn for request in model.requests], len(shop.received)) == ([0, 1], 1)
    assert list_event_kinds(app, task).count("recovered") == 1


def test_recovered_task_waits_while_its_agent_is_paused(app, model):
    app.apply_crew()
    task = app.submit_task(to="general")
    worker = ManualWorker().claim_tasks()
    app.post("crews/support/agents/general/pause/")
    worker.expire_lease()
    app.start_worker()

    app.wait_for_task(task, build_reason_predicate("paused"), status="queued")
    assert model.requests == []
    app.post("crews/support/agents/general/resume/")
    app.wait_for_task(task, status="resolved")


def test_recovered_tasks_wait_while_their_agent_is_full(app, model):
    app.apply_crew()
    model.set_replies(general=(blocked := BlockedResponse("Done.")))
    tasks = app.submit_tasks([{"message": "Hello.", "to": "general"}] * 2)
    worker = ManualWorker().claim_tasks()
    app.apply_crew(agents={"general": {"max_concurrent_tasks": 1}})
    worker.expire_lease()
    app.start_worker()

    wait_until(lambda: blocked.waiter_count and all("recovered" in list_event_kinds(app, task) for task in tasks))
    assert sorted(app.get_task(task)["status"] for task in tasks) == ["queued", "running"]
    blocked.release()
    for task in tasks:
        app.wait_for_task(task, status="resolved")


def test_result_reported_after_the_lease_expired_changes_nothing(app, model):
    app.apply_crew()
    model.set_replies(general=["The frozen worker's answer.", blocked := BlockedResponse("The new owner's answer.")])
    task = app.submit_task(to="general")
    late_results = (worker := ManualWorker().claim_tasks()).execute_operations()
    worker.expire_lease()
    app.start_worker()
    wait_until(lambda: blocked.waiter_count)

    before = app.get_task(task), app.list_task_items(task, "steps")
    worker.commit_results(late_results)
    assert (app.get_task(task), app.list_task_items(task, "steps")) == before
    blocked.release()
    app.wait_for_task(task, answer="The new owner's answer.")


def test_late_recovery_skips_a_task_whose_worker_resumed(app, model):
    app.apply_crew()
    model.set_replies(technical=build_tool_call("get_account"))
    task = app.submit_task(to="technical", attributes=CUSTOMER_ATTRIBUTES)
    (worker := ManualWorker().claim_tasks()).expire_lease()
    (recovery,) = leases.get_expired_lease_recoveries()
    worker.renew_lease()
    worker.run_step()
    Committer().commit_batch([recovery])
    assert app.get_task(task)["status"] == "running"


def test_outage_exempts_only_the_workers_that_were_healthy_until_it_began(app):
    app.apply_crew()
    tasks = []
    for expired_seconds in (10, 25):  # so one had 20 s left when the outage began, and the other 5
        tasks.append(app.submit_task(to="general")["id"])
        lease = Lease.objects.filter(pk=ManualWorker().claim_tasks().state.worker_id)
        lease.update(expires_at=timezone.now() - timedelta(seconds=expired_seconds))

    assert [
        str(mutation.task_id) for mutation in leases.get_expired_lease_recoveries(seconds_since_outage=30)
    ] == tasks[1:]
    assert {str(mutation.task_id) for mutation in leases.get_expired_lease_recoveries()} == set(tasks)


def test_recovery_delayed_by_a_frozen_database_takes_no_live_workers_task(app, monkeypatch):
    app.apply_crew()
    task = app.submit_task(to="general")
    worker, get_recoveries, recovery_counts = ManualWorker().claim_tasks(), leases.get_expired_lease_recoveries, []

    def get_recoveries_after_freeze(*arguments):
        if not recovery_counts:  # every lease expired while the query waited
            app.worker.state.lease_deadline = app.worker.poller._renew_at = 0.0
            worker.expire_lease()
        mutations = get_recoveries(*arguments)
        worker.renew_lease()
        recovery_counts.append(len(mutations))
        return mutations

    monkeypatch.setattr(leases, "get_expired_lease_recoveries", get_recoveries_after_freeze)
    app.start_worker()
    wait_until(lambda: recovery_counts[:2] == [1, 0] and writer.is_idle)
    assert Task.objects.get(pk=task["id"]).worker == worker.state.worker_id


def expire_lease_after_sending_refund(app, model):
    model.set_replies(billing=REFUND_SCRIPT)
    task = app.submit_task(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    unreported = (worker := ManualWorker().claim_tasks().run_step()).execute_operations()
    worker.expire_lease()
    app.start_worker()
    return task, lambda: worker.commit_results(unreported)


def test_idempotent_write_of_a_dead_worker_is_sent_again_under_the_same_key(app, model, shop):
    app.apply_crew(tools={"issue_refund": {"idempotent": True}})
    task, _ = expire_lease_after_sending_refund(app, model)

    app.wait_for_task(task, answer="Refunded.")
    (write,) = app.list_task_items(task, "writes")
    assert [request.headers["Idempotency-Key"] for request in shop.writes] == [write["id"]] * 2


def test_non_idempotent_write_of_a_dead_worker_is_escalated_and_never_resent(app, model, shop):
    app.apply_crew()
    task, _ = expire_lease_after_sending_refund(app, model)

    app.wait_for_task(task, build_reason_predicate("outcome_unknown"), waiting_for="person")
    (write,) = app.list_task_items(task, "writes")
    app.post_task_action(task, f"writes/{write['id']}/settle", happened=True)
    app.wait_for_task(task, answer="Refunded.")
    assert len(shop.writes) == 1


def test_worker_that_lost_its_lease_still_records_its_writes_outcome(app, model, shop):
    app.apply_crew()
    task, report_late = expire_lease_after_sending_refund(app, model)
    app.wait_for_task(task, build_reason_predicate("outcome_unknown"))

    report_late()
    assert [write["status"] for write in app.list_task_items(task, "writes")] == ["done"]
    app.wait_for_task(task, answer="Refunded.")
    assert len(shop.writes) == 1


def test_worker_past_its_lease_deadline_starts_no_call_and_sends_no_write(app, model, shop):
    app.apply_crew()
    model.set_replies(billing=REFUND_SCRIPT)
    app.submit_task(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    worker = ManualWorker().claim_tasks().run_step()
    app.submit_task(to="general")
    executions = worker.claim_tasks().state.executions
    executions |= {pk: replace(execution, lease_deadline=0) for pk, execution in executions.items()}

    assert len(worker.execute_operations()) == 2
    assert (shop.writes, model.get_requests("general")) == ([], [])


def test_error_in_sending_a_write_does_not_undo_a_persons_cancel(app, model, monkeypatch):
    app.apply_crew()
    model.set_replies(billing=REFUND_SCRIPT)
    task = app.submit_task(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    worker = ManualWorker().claim_tasks().run_step()

    async def raise_cancelled_error(*_):
        raise asyncio.CancelledError

    monkeypatch.setattr("boards.engine.worker.operation_runner.call_tool", raise_cancelled_error)
    (result,) = worker.execute_operations()
    app.post_task_action(task, "cancel")
    worker.commit_results([result])
    assert app.get_task(task)["status"] == "cancelled"


def test_task_that_lost_two_leases_runs_in_isolation_until_it_finishes_a_step(app, model):
    app.apply_crew()
    model.set_replies(technical=reply_by_turn(build_tool_call("get_account"), "Done."))
    isolated_task = app.submit_task(to="technical", attributes=CUSTOMER_ATTRIBUTES)
    for _ in range(2):
        ManualWorker().claim_tasks().expire_lease()
        Committer().commit_batch(leases.get_expired_lease_recoveries())
    other_task = app.submit_task(to="general")

    worker = ManualWorker().claim_tasks()
    assert [app.get_task(task)["status"] for task in (isolated_task, other_task)] == ["running", "queued"]
    worker.run_step()
    assert [app.get_task(task)["status"] for task in (isolated_task, other_task)] == ["running", "running"]


def test_task_recovered_a_second_time_starts_without_a_wakeup(app):
    app.apply_crew()
    task = app.submit_task(to="general")
    ManualWorker().claim_tasks().expire_lease()
    Committer().commit_batch(leases.get_expired_lease_recoveries())
    ManualWorker().claim_tasks().expire_lease()
    app.start_worker()
    app.wait_for_task(task, status="resolved")
