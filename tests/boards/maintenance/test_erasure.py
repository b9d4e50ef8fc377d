import subprocess
from collections import Counter
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from django.contrib.sessions.models import Session
from django.db import connection
from django.db.models import F
from django.test import override_settings
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from boards.cards.models.attachments import Attachment
from boards.cards.models.board import Board
from boards.cards.models.submission_key import TaskIdempotencyRecord
from boards.cards.models.task import Task
from boards.engine.worker.job_runner import run_pending_jobs
from boards.evaluations.services.case_sets import add_cases_to_set, build_cases_from_tasks
from boards.maintenance import jobs, services
from boards.maintenance.jobs import EXPIRE_ROWS_JOB, RETENTION_JOB
from boards.notifications.models import Delivery
from boards.reporting.routing.jobs import LEARN_FROM_TASKS_JOB
from crews.accounts.actor import CLI_ACTOR
from crews.accounts.models import Invitation
from crews.accounts.services.invitations import invite_first_admin
from crews.config.models import Crew
from tests.support.browser import find_accessibility_violations
from tests.support.loopback import BlockedResponse, build_status_response, wait_until
from tests.support.model import build_classifier_reply, build_tool_call, reply_by_turn
from tests.support.tasks import BILLING_SUBMISSION, build_refund_call, get_statuses

SUBTASK = build_tool_call("create_subtasks", subtasks=[{"agent": "technical", "message": "Look into it."}])


def erase_requester(caller, requester="ana", **options):
    return caller.post("erasures/", {"requester": requester}, **options)


def are_counters_correct():
    expected = Counter(key for task in Task.objects.all() for key in task.compute_counter_keys())
    return expected == sum((Counter(board.state.counters) for board in Board.objects.all()), Counter())


def backdate_tasks(days, *tasks):
    Task.objects.filter(pk__in=[task["id"] for task in tasks]).update(finished_at=F("finished_at") - timedelta(days))


@pytest.fixture
def create_requester_data(app, model):
    """A function that runs a task for a requester, which stores their name in as many tables as possible."""
    for crew in ("support", "sales"):
        app.apply_crew(crew=crew, routing={"learn": True}, notify={"leads": {"email": ["leads@example.com"]}})
    with override_settings(CREWBOARD_PRIVATE_WEBHOOKS=True):
        app.post("webhooks/", {"url": "http://127.0.0.1/hook"})

    def create_data(requester, crew="support"):
        turns = reply_by_turn(
            build_tool_call("remember", fact=f"{requester} likes tea."),
            SUBTASK,
            build_refund_call(invoice=requester),
            f"Done, {requester}.",
        )
        model.set_replies(router=build_classifier_reply("billing"), billing=turns)
        body = {
            "message": f"I am {requester}.",
            "requester": requester,
            "attributes": {"user": {"accountId": requester}},
        }
        task = app.wait_for_task(
            app.post(f"crews/{crew}/tasks/", body, headers={"Idempotency-Key": requester}), status="resolved"
        )
        run_pending_jobs(LEARN_FROM_TASKS_JOB)
        crew_record = Crew.objects.get_by_slug(crew)
        add_cases_to_set(crew_record, CLI_ACTOR, "Saved", build_cases_from_tasks(crew_record, [task["id"]], "cards"))
        Attachment.objects.create(id=uuid4(), task_id=task["id"], stored_at=timezone.now(), text=requester, content=b"")
        assert app.get(f"tasks/?q={requester}")["results"]
        return task

    return create_data


def find_tables_containing(text, dump_tables):
    return {label for label, rows in dump_tables().items() if text in str(rows)}


def test_erasure_leaves_no_trace_of_one_requester_and_all_of_another(app, create_requester_data, dump_tables):
    erased_tasks, other_task = (
        [create_requester_data("zebedee"), create_requester_data("zebedee", "sales")],
        create_requester_data("quentin"),
    )
    tables = find_tables_containing("quentin", dump_tables)
    assert (
        tables
        == find_tables_containing("zebedee", dump_tables)
        >= {"crews.memory", "routing.labelledmessage", "boards.savedcase"}
    )
    assert "boards.searchdocument" in tables

    assert erase_requester(app, "zebedee") == {"cards": 2, "memories": 4, "examples": 2, "kept": []}
    for text in ("zebedee", *(task["id"] for task in erased_tasks), *erased_tasks[0]["subtasks"]):
        assert find_tables_containing(text, dump_tables) == set()
    assert find_tables_containing("quentin", dump_tables) == tables
    assert app.get_task(other_task) == other_task
    assert are_counters_correct()
    assert erase_requester(app, "zebedee") == {"cards": 0, "memories": 0, "examples": 0, "kept": []}


@pytest.mark.embedded  # PostgreSQL keeps deleted bytes until it reuses the space
def test_erasure_leaves_no_bytes_in_the_embedded_database(app, create_requester_data):
    database = Path(connection.settings_dict["NAME"])

    def find_files_with_name():
        # Another process reads them, since closing a file drops every lock that this one holds on it.
        return subprocess.run(["grep", "-l", "xanthippe", database, f"{database}-wal"], capture_output=True).stdout

    create_requester_data("xanthippe")
    assert find_files_with_name()
    erase_requester(app, "xanthippe")
    assert not find_files_with_name()


def test_only_an_admin_of_the_installation_erases_and_a_requester_is_required(app):
    app.apply_crew()
    task = app.submit_and_wait(to="general", requester="ana")
    for caller in (app.create_client("operator"), app.create_client("admin", "support")):
        erase_requester(caller, expect=403)
    for invalid_requester in ("", None):
        erase_requester(app, invalid_requester, expect=400)
    assert app.get_task(task)


def test_erasing_running_tasks_frees_their_slots_and_none_is_recreated(app, model, monkeypatch):
    monkeypatch.setattr(services, "DELETION_BATCH_SIZE", 2)
    app.apply_crew(agents={"technical": {"max_concurrent_tasks": 1}})
    model.set_replies(
        general=reply_by_turn(SUBTASK, "Done."), technical=(blocked_response := BlockedResponse("Fixed."))
    )
    tasks = app.submit_tasks([{"message": "Help.", "to": "general", "requester": "ana"}] * 3)
    for task in tasks:
        app.wait_for_task(task, waiting_for="subtasks")
    other_task = app.submit_task(to="technical")

    assert erase_requester(app)["cards"] == 3
    app.wait_for_task(other_task, status="running")
    blocked_response.release()
    app.wait_for_task(other_task, status="resolved")
    assert Task.objects.count() == 1
    assert are_counters_correct()
    assert Board.objects.get().state.reserved == 0


def test_write_in_flight_keeps_its_task_until_its_outcome_is_known(app, model, shop, crewboard):
    app.apply_crew()
    model.set_replies(billing=build_refund_call())
    shop.set_replies(POST=(blocked_response := BlockedResponse({})))
    task = app.submit_task(requester="ana", **BILLING_SUBMISSION)
    wait_until(lambda: shop.writes)

    result = crewboard("erase", "ana")
    assert (result.status, task["id"] in result.err, app.get_task(task)["status"]) == (1, True, "cancelled")
    blocked_response.release()
    wait_until(lambda: get_statuses(app, task) == ["done"])
    assert crewboard("erase", "ana", "--dry-run").out == "Would erase 1 card, 0 memories and 0 routing examples.\n"
    assert crewboard("erase", "ana", "--json").json["cards"] == 1


def test_repeat_of_a_batch_makes_no_second_task_after_one_of_it_is_erased(app):
    app.apply_crew()
    batch = {"tasks": [{"message": "Help.", "to": "general", "requester": requester} for requester in ("ana", "bo")]}
    request = {"path": "crews/support/tasks/batch/", "body": batch, "headers": {"Idempotency-Key": "k"}}
    _, remaining_task = app.post(**request)["results"]
    erase_requester(app)
    assert [task["id"] for task in app.post(**request)["results"]] == [remaining_task["id"]]


@pytest.mark.browser
def test_page_shows_counts_before_erasing(app, people):
    app.apply_crew()
    app.submit_and_wait(to="general", requester="<b>ana")
    people("admin", "support").post("/data/", expect=403, requester="<b>ana", confirmed="yes")
    page = people().open_page("/data/")
    page.get_by_label("Requester", exact=True).fill("<b>ana")
    page.get_by_role("button", name="Look up").click()
    page.get_by_role("heading", name="Found 1 card").wait_for()
    assert (find_accessibility_violations(page), Task.objects.count()) == ([], 1)

    page.get_by_role("button", name="Erase <b>ana").click()
    page.get_by_text("Erased 1 card").wait_for()
    assert not Task.objects.exists()


def test_retention_runs_no_query_until_it_is_configured(app, create_requester_data, dump_tables):
    backdate_tasks(31, create_requester_data("zebedee"))
    with CaptureQueriesContext(connection) as queries:
        run_pending_jobs(RETENTION_JOB)
    assert len(queries) == 0

    with override_settings(CREWBOARD_RETENTION_DAYS=30):
        run_pending_jobs(RETENTION_JOB)
    assert find_tables_containing("zebedee", dump_tables) == set()


@override_settings(CREWBOARD_RETENTION_DAYS=30)
def test_retention_keeps_recent_and_unfinished_tasks_and_unknown_writes(app, model, shop, monkeypatch):
    for module in (services, jobs):
        monkeypatch.setattr(module, "DELETION_BATCH_SIZE", 2)
    app.apply_crew()
    model.set_replies(billing=build_refund_call())
    shop.set_replies(POST=build_status_response(500))
    old, recent, waiting = (
        [app.submit_and_wait(to="general") for _ in range(3)],
        app.submit_and_wait(to="general"),
        app.submit_and_wait(to="person"),
    )
    app.post_task_action(unknown := app.submit_and_wait(**BILLING_SUBMISSION), "cancel")
    assert get_statuses(app, unknown) == ["unknown"]
    backdate_tasks(31, *old, unknown)
    backdate_tasks(29, recent)

    run_pending_jobs(RETENTION_JOB)
    assert {str(task.pk) for task in Task.objects.all()} == {task["id"] for task in (recent, waiting, unknown)}
    assert (RETENTION_JOB.get_pending_keys(), are_counters_correct()) == ([], True)
    (entry,) = app.get("audit/?kind=data")["results"]
    assert (entry["actor"], entry["deed"], entry["crew"]) == ("retention", "deleted 3 cards, after 30 days", "support")


def test_old_deliveries_idempotency_records_sessions_and_invitations_expire(
    app, create_requester_data, people, monkeypatch
):
    monkeypatch.setattr(jobs, "_EXPIRY_BATCH_SIZE", 2)
    create_requester_data("ana")
    invite_first_admin()
    people()
    assert EXPIRE_ROWS_JOB.get_pending_keys() == []
    long_ago, unsent = timezone.now() - timedelta(days=31), Delivery.objects.first()
    Delivery.objects.exclude(pk=unsent.pk).update(status="sent", next_at=None)
    timestamp_columns = {
        Delivery: "created_at",
        TaskIdempotencyRecord: "created_at",
        Session: "expire_date",
        Invitation: "expires_at",
    }
    for model, column in timestamp_columns.items():
        assert model.objects.update(**{column: long_ago})

    run_pending_jobs(EXPIRE_ROWS_JOB)
    assert [list(model.objects.all()) for model in timestamp_columns] == [[unsent], [], [], []]
    assert EXPIRE_ROWS_JOB.get_pending_keys() == []
