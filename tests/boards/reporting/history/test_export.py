import csv
import io
import json

from boards.cards.models.task import Task
from tests.boards.reporting.history.conftest import list_all_pages

EXPORT = "crews/support/history/export/"


def parse_csv_rows(response, **dialect):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline=""), **dialect))


def test_exports_match_history_list_through_rest_and_page(app, sample_history, people, monkeypatch):
    monkeypatch.setattr("boards.reporting.history.export.EXPORT_PAGE_SIZE", 7)
    monkeypatch.setattr("boards.reporting.history.export.MAX_BATCH_CHARACTERS", 250)
    listed = list_all_pages(app, "crews/support/history/?agent=billing")
    lines = app.http.get(f"{EXPORT}?agent=billing&format=jsonl")
    assert [json.loads(line) for line in lines.content.splitlines()] == listed
    table = app.http.get(f"{EXPORT}?agent=billing")
    assert [(row["id"], float(row["cost"])) for row in parse_csv_rows(table)] == [(c["id"], c["cost"]) for c in listed]
    assert len(listed) > 21
    assert table.headers["Transfer-Encoding"] == "chunked"
    assert table.headers["Content-Disposition"].startswith('attachment; filename="support-history-')
    assert people("viewer").http.get("/crews/support/history/export.csv?agent=billing").content == table.content
    people("submitter").get("/crews/support/history/export.jsonl", expect=403)
    app.get(f"{EXPORT}?format=xlsx", expect=400)


def test_export_escapes_formulas_and_redacts_payment_card_numbers(app):
    app.apply_crew(scrub={"patterns": [r"ACC-\d+"]})
    texts = [
        "=1+1",
        "+1",
        "-1",
        "@SUM(A1)",
        " =1",
        "\n=1",
        "Steps:\n- a;\t-b\n+ c",
        'Größe, "請求"\r\nnext',
        "x" * 40_000,
    ]
    for task in app.submit_tasks({"message": text, "to": "person", "requester": "=me"} for text in texts):
        app.post_task_action(task, "resolve", answer="Charged 4242 4242 4242 4242 on ACC-19.")
    response = app.http.get(EXPORT)
    rows = parse_csv_rows(response)[::-1]
    safe = ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "'\n=1", *texts[6:8], "x" * 32_000 + "… [cut]"]
    assert [row["message"] for row in rows] == safe
    assert {(row["requester"], row["answer"]) for row in rows} == {("'=me", "Charged [card number] on [hidden].")}
    lines = [json.loads(line) for line in app.http.get(f"{EXPORT}?format=jsonl").content.splitlines()][::-1]
    assert [(line["message"], line["answer"]) for line in lines] == [(text, rows[0]["answer"]) for text in texts]


def test_export_has_holder_team_tags_attributes_and_latest_rating_comment(app):
    app.apply_crew(teams={"tier2": {"handles": "Contracts."}}, scrub={"fields": ["pin"]})
    app.submit_and_wait(to="general")
    attributes = {"user": {"plan": "größer", "pin": 1234, "email": "ann@customer.example"}}
    task = app.submit_task(to="tier2", attributes=attributes)
    holder = app.post_task_action(task, "resolve", answer="Done.")["holder"]
    app.post_task_action(task, "feedback", rating=5, comment="Replaced.")
    app.post_task_action(task, "feedback", rating=2, comment="=Slow: write to ann@customer.example")
    Task.objects.filter(pk=task["id"]).update(tags=["-vip", "late fee"])

    row, unaided_row = parse_csv_rows(app.http.get(EXPORT))

    expected_attributes = {"user": {"plan": "größer", "pin": "[hidden]", "email": "[email address]"}}
    columns = ("holder", "team", "tags", "rating_comment")
    assert [row[name] for name in columns] == [holder, "tier2", "'-vip, late fee", "'=Slow: write to [email address]"]
    assert json.loads(row["attributes"]) == expected_attributes
    assert {unaided_row[name] for name in (*columns, "attributes")} == {""}
    for query in (f"holder={holder}", "team=tier2", "tag=late fee"):
        (record,) = map(json.loads, app.http.get(f"{EXPORT}?format=jsonl&{query}").content.splitlines())
        assert (record["tags"], record["attributes"]) == (["-vip", "late fee"], expected_attributes)
