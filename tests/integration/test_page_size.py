"""A page is bounded in bytes, and its cost is proportional to the results that it returns."""

import json

import pytest

from boards.cards.models.task_input import TaskInput
from crews.secrets.redaction import Redactor
from tests.boards.reporting.history.conftest import list_all_pages
from tests.support.api import ApiClient
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.model import build_tool_call

MAX_BYTES = 6000
LONG_TEXT = "Größe " * 100


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("crews.api.pagination.MAX_PAGE_BYTES", MAX_BYTES)


def get_pages(api, path):
    pages = []
    while path:
        page = api.get(path)
        pages.append(page["results"])
        path = page["next"]
    return pages


def test_following_next_through_size_limited_pages_gives_every_result_once(app, model, monkeypatch):
    app.apply_crew()
    refunds = [build_tool_call("issue_refund", invoice=f"{LONG_TEXT}{index}", amount=90) for index in range(3)]
    model.set_replies(billing=[*refunds, "Done."])
    task = app.submit_and_wait(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    for _ in refunds:
        app.wait_for_task(task, waiting_for="approval")
        app.post(f"approvals/{app.list_task_items(task, 'approvals')[0]['id']}/approve/", {"note": LONG_TEXT})
    app.wait_for_task(task, status="resolved")
    tasks = [app.submit_and_wait(f"{LONG_TEXT}{index}", to="general", requester="ana") for index in range(3)]
    app.post("crews/support/examples/", {"examples": [{"text": f"{LONG_TEXT}{index}"} for index in range(3)]})
    paths = [f"tasks/{task['id']}/{name}/" for name in ("events", "steps", "writes")]
    paths += [f"crews/support/{name}/" for name in ("history", "memories", "examples")]
    paths += ["tasks/", "tasks/?requester=ana&limit=2", "approvals/", f"tasks/{tasks[0]['id']}/events/?limit=1"]
    expected = {path: list_all_pages(app, path) for path in paths}

    monkeypatch.setattr("crews.api.pagination.MAX_PAGE_BYTES", 3500)
    for path in paths:
        pages = get_pages(app, path)
        assert [result for page in pages for result in page] == expected[path], path
        assert len(pages) > 1, path
        assert all(len(page) == 1 or len(json.dumps(page)) <= 3500 for page in pages), path


def test_page_of_the_largest_messages_is_a_few_megabytes(app):
    app.apply_crew()
    app.submit_tasks([{"message": "x " * 125_000, "to": "person"}] * 20)

    response = app.http.get("tasks/?limit=1000")
    assert len(response.content) < 5 * 2**20
    assert response.json()["next"]


def test_tasks_beyond_the_page_are_not_loaded_or_redacted(app, small_pages, monkeypatch):
    app.apply_crew()
    app.submit_tasks([{"message": LONG_TEXT, "to": "person"}] * 60)
    app.stop_worker()
    loaded = []
    redacted = []
    from_db = TaskInput.from_db.__func__
    redact = Redactor.redact_text
    monkeypatch.setattr(TaskInput, "from_db", classmethod(lambda *a, **k: loaded.append(1) or from_db(*a, **k)))
    monkeypatch.setattr(Redactor, "redact_text", lambda self, text, *a: redacted.append(text) or redact(self, text, *a))

    result_count = len(app.create_client("viewer").get("tasks/?limit=1000")["results"])
    assert 0 < redacted.count(LONG_TEXT) <= result_count + 1
    assert 0 < len(loaded) <= result_count + 8


def test_large_batch_response_has_each_tasks_id_and_token_without_repeating_each_message(app, small_pages):
    app.apply_crew()
    tasks = [{"message": LONG_TEXT, "to": "person", "external_id": f"T-{index}"} for index in range(10)]
    results = app.submit_tasks(tasks)

    assert [result["external_id"] for result in results] == [task["external_id"] for task in tasks]
    assert (results[0]["message"], set(results[-1])) == (LONG_TEXT, {"id", "external_id", "token"})
    assert ApiClient(app.url, results[-1]["token"]).get_task(results[-1])["external_id"] == "T-9"
