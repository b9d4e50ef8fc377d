"""The board's page, its live updates and its actions, over HTTP and WebSocket."""

import html
import json
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from boards.kanban import columns
from boards.kanban.columns import COLLAPSED_COLUMN_SIZE, COLUMN_PAGE_SIZE
from boards.kanban.filters import BoardFilters
from boards.kanban.views.board import BoardRenderer
from crews.accounts.actor import CLI_ACTOR
from crews.config.models import Crew
from tests.support.loopback import build_status_response, wait_until


@pytest.fixture
def admin(app, people):
    app.apply_crew()
    return people()


def parse_task_numbers(page):
    return [int(number) for number in re.findall(r"<span>#(\d+)</span>", page)]


def queue_tasks(app, count, **fields):
    app.post("crews/support/pause/")
    return app.submit_tasks({"message": f"Request {index}.", "to": "general", **fields} for index in range(count))


def receive_until(socket, text):
    frames = [socket.recv(20)]
    while text not in frames[-1]:
        frames.append(socket.recv(20))
    return [json.loads(frame) for frame in frames]


def test_long_column_shows_its_count_and_is_paginated_by_urgency(app, admin):
    queue_tasks(app, COLUMN_PAGE_SIZE + 5)
    urgent = app.submit_task(to="general", priority="critical")["number"]
    first = admin.get("/crews/support/")
    assert parse_task_numbers(first) == [urgent, *range(1, COLUMN_PAGE_SIZE)]
    assert f'To Do <span class="count">{COLUMN_PAGE_SIZE + 6}<' in first
    assert "is paused. 3 ahead." in first
    assert parse_task_numbers(admin.get("/crews/support/?todo=2")) == list(
        range(COLUMN_PAGE_SIZE, COLUMN_PAGE_SIZE + 6)
    )


def test_done_column_is_collapsed_and_its_filters_find_old_tasks(app, admin, monkeypatch):
    app.post("crews/support/pause/")
    app.post_task_action(app.submit_task("The lighthouse.", to="billing", priority="low"), "resolve", answer="Done.")
    for task in queue_tasks(app, COLLAPSED_COLUMN_SIZE + 3):
        app.post_task_action(task, "cancel")
    assert parse_task_numbers(admin.get("/crews/support/")) == list(range(COLLAPSED_COLUMN_SIZE + 4, 4, -1))
    assert len(parse_task_numbers(admin.get("/crews/support/?done=1"))) == COLLAPSED_COLUMN_SIZE + 4

    monkeypatch.setattr(columns, "MAX_SCANNED_TASKS", 3)
    monkeypatch.setattr("boards.reporting.history.search.SELECTIVE_MATCH_THRESHOLD", 3)
    for query in ("q=lighthouse", "agent=billing"):
        assert parse_task_numbers(page := admin.get(f"/crews/support/?{query}")) == [1]
        assert "further back" not in page
    for query, expected in (
        ("?priority=low", [1]),
        ("?q=request&agent=general", range(COLLAPSED_COLUMN_SIZE + 4, 1, -1)),
    ):
        pages = [admin.get(f"/crews/support/{query}")]
        while link := re.search(r'href="([^"]*)">Look further back', pages[-1]):
            assert re.search(r'Done <span class="count">\d\+<', pages[-1])
            pages.append(admin.get(f"/crews/support/{html.unescape(link[1])}"))
        assert [number for page in pages for number in parse_task_numbers(page)] == list(expected)


def test_query_count_is_independent_of_the_task_count(app, admin):
    def count_queries():
        renderer = BoardRenderer(CLI_ACTOR, Crew.objects.get(), BoardFilters())
        with CaptureQueriesContext(connection) as captured:
            renderer.render_fragments()
        return len(captured)

    queue_tasks(app, 3)
    query_count = min(count_queries(), count_queries())
    queue_tasks(app, 300)
    assert count_queries() == query_count <= 12


def test_filters_search_and_lanes_come_from_the_url(app, admin):
    app.post("crews/support/pause/")
    app.submit_task("Invoice 100% wrong.", to="billing", priority="high")
    app.submit_task("The app crashes.", to="technical", external_id="T-9")
    app.submit_task("An invoice for a person.", to="person")
    expected = {
        "q=INVOICE": [1, 3],
        "q=wrong+100%25": [1],
        "q=%232": [2],
        "q=T-9": [2],
        "q=_": [],
        "agent=technical": [2],
    }
    expected |= {
        "priority=high": [1],
        "show=attention": [3],
        "show=queued": [1, 2],
        "lanes=agent": [1, 2, 3],
        "utm=x&q=": [1, 2, 3],
    }
    assert {query: parse_task_numbers(admin.get(f"/crews/support/?{query}")) for query in expected} == expected
    assert re.findall(r'id="swimlane-(\w*)"', admin.get("/crews/support/?lanes=priority")) == ["high", "normal"]
    for query in ("priority=soon", "todo=0", "before=0001-01-01T00:00%2B14:00", "q=%00"):
        assert query.split("=")[0] in admin.get(f"/crews/support/?{query}", expect=400)


def test_change_is_rendered_once_for_all_tabs_and_only_what_differs_is_sent(app, admin, people, monkeypatch):
    old, changed = (app.submit_task(to="person") for _ in range(2))
    renderers, render_fragments = set(), BoardRenderer.render_fragments
    monkeypatch.setattr(
        BoardRenderer, "render_fragments", lambda renderer: renderers.add(renderer) or render_fragments(renderer)
    )
    tabs = [session.open_socket("/live/crews/support/") for session in (admin, admin, people("viewer"))]
    for tab in tabs:
        receive_until(tab, old["id"])

    app.post_task_action(changed, "cancel")
    for tab in tabs:
        sent = {name for frame in receive_until(tab, "Cancelled") for name in frame}
        assert f"card-{changed['id']}" in sent
        assert f"card-{old['id']}" not in sent
    assert len(renderers) == 1


def test_tab_is_updated_when_the_channel_layer_drops_the_notification(app, admin, monkeypatch):
    tab = admin.open_socket("/live/crews/support/")
    receive_until(tab, "columns")
    monkeypatch.setattr("boards.engine.commit.writer.writer.listeners", [])
    task = app.submit_task("Sent in silence.", to="person")
    assert f"card-{task['id']}" in receive_until(tab, "Sent in silence.")[-1]


def test_new_task_form_builds_attributes_and_is_idempotent(app, admin):
    form = {"message": "One\r\ntwo", "to": "person", "priority": "", "key": "k1", "attributes.user.accountId": "007"}
    form["attributes"] = '{"user": {"plan": "pro"}}'
    assert admin.post("/crews/support/cards/", **form) == admin.post("/crews/support/cards/", **form)
    (task,) = app.get("tasks/")["results"]
    assert (task["message"], task["attributes"]) == ("One\ntwo", {"user": {"plan": "pro", "accountId": "007"}})

    invalid_values = [
        ("message", " "),
        ("message", "\0"),
        ("to", "legal"),
        *(("attributes", text) for text in ("{", "[]", '{"user":1}')),
    ]
    for field, value in invalid_values:
        response = admin.post("/crews/support/cards/", expect=400, **(form | {"key": "k2", field: value}))
        assert list(response["errors"]) == [field]


def test_bulk_action_reports_the_tasks_that_failed(app, admin):
    tasks = queue_tasks(app, 3)
    app.post_task_action(tasks[1], "resolve", answer="Done.")
    ids = [task["id"] for task in tasks]
    response = admin.post("/commands/prioritise/", expect=409, card=ids, priority="high")
    assert response["message"].startswith("Done for 2 of 3 cards.\n#2: This card is resolved")
    assert [app.get_task(task)["priority"] for task in tasks] == ["high", "normal", "high"]
    admin.post("/commands/take/", expect=400, card="7")
    admin.post("/commands/explode/", expect=404, card=ids)


def test_outage_shows_one_notice_for_all_blocked_tasks(app, admin, model):
    model.set_replies(general=build_status_response(401))
    app.submit_tasks({"message": "Hello.", "to": "general"} for _ in range(4))
    notices = wait_until(lambda: re.findall(r'class="notice danger".*', admin.get("/crews/support/")))
    assert len(notices) == 1
    assert "openai/general" in notices[0]


def test_pauses_and_the_write_switch_act_and_show(app, admin):
    for path, text in [("/crews/support/agents/billing/", ">Paused<"), ("/crews/support/", "This crew is paused")]:
        admin.post(f"{path}pause/")
        assert text in admin.get("/crews/support/")
        admin.post(f"{path}resume/")
        assert text not in admin.get("/crews/support/")
    tab = admin.open_socket("/live/")
    admin.post("/pause/")
    admin.post("/writes/off/")
    assert 'aria-checked="false"' in receive_until(tab, "Writes are off")[-1]["write-switch"]
    assert app.get("switches/") == {"writes_enabled": False, "paused": True}


def test_secret_is_listed_by_name_and_never_shown(admin):
    admin.post("/secrets/", expect=302, name="SHOP_KEY", value="s3cr3t-value")
    page = admin.get("/secrets/")
    assert "SHOP_KEY" in page
    assert "s3cr3t" not in page
    assert admin.post("/secrets/", expect=400, name="9 lives", value="x")["errors"].keys() == {"name"}
    admin.post("/secrets/SHOP_KEY/delete/", expect=302)
    admin.post("/secrets/SHOP_KEY/delete/", expect=404)
