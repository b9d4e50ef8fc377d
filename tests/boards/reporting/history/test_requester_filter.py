import csv
import io
import json

import pytest

from tests.boards.management.conftest import crewboard  # noqa: F401
from tests.boards.reporting.history.conftest import list_all_pages

ANN = "ann@shop.example"


@pytest.fixture
def ann_task_ids(app):
    """Finish tasks of similarly named requesters, and return the ids of ANN's, latest first."""
    app.apply_crew()
    requesters = [ANN, "anna@shop.example", ANN, "Ann@shop.example", f"{ANN}.org", None]
    tasks = app.submit_tasks({"message": "Parcel", "to": "person", "requester": name} for name in requesters)
    for task in tasks:
        app.post_task_action(task, "resolve", answer="Sent.")
    return [tasks[2]["id"], tasks[0]["id"]]


def test_requester_filter_is_exact_in_rest_the_page_and_the_exports(app, people, ann_task_ids):
    for query in ("limit=1", "q=parcel", "show=resolved"):
        listed = list_all_pages(app, f"crews/support/history/?requester={ANN}&{query}")
        assert [(task["id"], task["requester"]) for task in listed] == [(pk, ANN) for pk in ann_task_ids]

    viewer = people("viewer")
    page = viewer.get(f"/crews/support/history/?requester={ANN}")
    assert ("<th>Requester</th>" in page, page.count(f">{ANN}<"), "anna@" in page) == (True, 2, False)
    exported = viewer.get(f"/crews/support/history/export.csv?requester={ANN}")
    assert [row["requester"] for row in csv.DictReader(io.StringIO(exported))] == [ANN, ANN]


def test_search_for_an_address_does_not_match_a_longer_local_part(app, ann_task_ids):
    requesters = {task["requester"] for task in list_all_pages(app, f"crews/support/history/?q={ANN}")}

    assert (ANN in requesters, "anna@shop.example" in requesters) == (True, False)


def test_requester_filter_needs_no_scan_of_other_requesters_tasks(app, ann_task_ids, monkeypatch):
    monkeypatch.setattr("boards.reporting.history.selectors.MAX_SCANNED_ROWS", 1)
    listing = app.get(f"crews/support/history/?requester={ANN}")

    assert ([task["id"] for task in listing["results"]], listing["next"]) == (ann_task_ids, None)


def test_export_command_prints_one_requesters_history(app, crewboard, ann_task_ids):  # noqa: F811
    output = crewboard("export", "support", "--history", "--requester", ANN)
    assert output.out.encode() == app.http.get(f"crews/support/history/export/?requester={ANN}").content
    output = crewboard("export", "support", "--history", "--requester", ANN, "--format", "jsonl")
    assert [json.loads(line)["id"] for line in output.out.splitlines()] == ann_task_ids

    assert "--history" in crewboard("export", "support", "--requester", ANN).err
    assert "--requester" in crewboard("export", "support", "--history", "--requester", "").err
    assert "since" in crewboard("export", "support", "--history", "--since", "soon").err
