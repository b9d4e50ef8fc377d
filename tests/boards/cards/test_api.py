"""Listing, filtering and acting on tasks through the REST API."""

import pytest

from tests.support.api import ApiClient
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.loopback import wait_until
from tests.support.model import build_tool_call


@pytest.fixture(autouse=True)
def crew(app):
    app.apply_crew()


def get_messages(page):
    return [task["message"] for task in page["results"]]


def test_pagination_skips_and_repeats_nothing_while_tasks_arrive(app):
    app.submit_tasks({"message": str(number), "to": "person"} for number in range(6))
    pages = []
    path = "tasks/?crew=support&limit=2"
    while path:
        page = app.get(path)
        pages = [*pages, get_messages(page)]
        path = page["next"]
        app.submit_task("Late.", to="person")
    assert pages == [["5", "4"], ["3", "2"], ["1", "0"]]


def test_filters_narrow_the_list(app):
    app.submit_and_wait("A refund of 100%.", to="billing", external_id="T-1")
    app.submit_and_wait("A question.", to="person", requester="u7", priority="low")
    for query in ("status=resolved", "column=done", "agent=billing", "external_id=T-1", "q=REFUND", "q=refund&status="):
        assert get_messages(app.get(f"tasks/?{query}")) == ["A refund of 100%."], query
    for query in ("requester=u7", "waiting_for=person", "priority=low"):
        assert get_messages(app.get(f"tasks/?{query}")) == ["A question."], query


def test_bad_filter_is_rejected_by_name(app):
    for query in ("status=open", "stauts=new", "limit=0", "limit=1001", "before=7", "q=%00"):
        assert app.get(f"tasks/?{query}", expect=400)["errors"][0]["field"] == query.partition("=")[0]
    app.get("tasks/?limit=1000")
    assert "did you mean support" in app.get("tasks/?crew=suport", expect=404)["detail"]


def test_actions_without_parameters_accept_an_empty_body(app):
    task = app.submit_and_wait(to="person")
    operator = app.create_client("operator", name="desk")
    path = f"tasks/{task['id']}"

    assert operator.post(f"{path}/take/")["holder"] == "desk"
    assert operator.post_task_action(task, "resolve", expect=400)["errors"][0]["field"] == "answer"
    assert operator.post_task_action(task, "resolve", answer="Done.")["column"] == "done"
    assert "Reopen it first" in operator.post_task_action(task, "cancel", expect=409)["detail"]
    assert operator.post(f"{path}/reverse/")["reversed_at"]
    assert operator.post(f"{path}/reopen/")["waiting_for"] == "person"
    assert [operator.post(f"{path}/cancel/")["status"] for _ in range(2)] == ["cancelled"] * 2
    assert operator.post_task_action(task, "reassign", to="billing")["route"]["by"] == "person"


def test_browser_with_a_token_reads_the_answer_and_rates_it(app):
    task = app.submit_task(to="general")
    token_client = ApiClient(app.url, task["token"])
    assert token_client.wait_until_finished_or_blocked(task)["answer"] == "An answer from general."
    for rating, status in ((0, 400), (6, 400), (1, 200), (5, 200)):
        token_client.post_task_action(task, "feedback", rating=rating, expect=status)
    assert app.get_task(task)["rating"] == 5


def test_unknown_path_or_method_returns_a_problem_document(app):
    assert "ends with /" in app.get("tasks", expect=404)["detail"]
    response = app.http.delete("switches/")
    assert (response.json()["status"], response.headers["Allow"]) == (405, "GET, PUT")


def test_internal_error_returns_a_problem_document_without_details(app, monkeypatch):
    monkeypatch.setattr("boards.approvals.api.controls.GlobalSettings", None)
    assert app.get("switches/", expect=500)["detail"] == "Crewboard failed. The cause is in the server's log."


def test_tasks_approvals_and_writes_include_its_descendants(app, model):
    app.apply_crew()
    model.set_replies(
        general=build_tool_call("ask_teammate", agent="billing", question="Refund them?"),
        billing=[
            build_tool_call("issue_refund", invoice="I-7", amount=5),
            build_tool_call("issue_refund", invoice="I-8", amount=90),
        ],
    )
    task = app.submit_task(to="general", attributes=CUSTOMER_ATTRIBUTES)
    other_task = app.submit_task(to="person")
    (approval,) = wait_until(lambda: app.list_task_items(task, "approvals"))
    (write,) = app.list_task_items(task, "writes")
    (child,) = app.get_task(task)["subtasks"]
    assert (approval["task"], write["task"]) == (child, child)
    assert app.list_task_items({"id": child}, "writes") == [write]
    assert app.list_task_items(other_task, "approvals") == app.list_task_items(other_task, "writes") == []


def test_task_that_changes_during_a_listing_is_not_listed_under_its_old_status(app, monkeypatch):
    from boards.cards.api import tasks as task_api

    app.apply_crew()
    task = app.submit_and_wait(to="person")
    find_task_ids = task_api._find_task_ids

    def find_ids_then_cancel(*arguments):
        task_ids = find_task_ids(*arguments)
        app.post_task_action(task, "cancel")
        return task_ids

    monkeypatch.setattr(task_api, "_find_task_ids", find_ids_then_cancel)
    assert app.get("tasks/?status=waiting")["results"] == []
