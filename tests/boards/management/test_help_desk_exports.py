"""One help desk's export, through each interface that reads a table."""

import pytest

from boards.cards.models.task import Task
from tests.support.workbooks import build_workbook

ROWS = [
    ["Ticket ID", "Description", "Priority", "Team", "Requester email"],
    [101, "My café was charged twice", "Urgent", "Billing", "ann@shop.example"],
    [102, "It crashed", "Medium", "Technical", "bob@shop.example"],
]
CSV = "\r\n".join(";".join(map(str, row)) for row in ROWS).encode("cp1252")
AMBIGUOUS_CSV = CSV.replace(b"Requester email", b"Body")
EXPECTED_LABELS = {("My café was charged twice", "billing"), ("It crashed", "technical")}


def list_labels(app):
    return {(example["text"], example["agent"]) for example in app.get("crews/support/examples/")["results"]}


@pytest.mark.parametrize("is_workbook", [False, True])
def test_submit_reads_an_export(crewboard, crew, tmp_path, is_workbook):
    (path := tmp_path / "export").write_bytes(build_workbook({"Tickets": ROWS}) if is_workbook else CSV)
    options = [] if is_workbook else ["--encoding", "windows-1252"]

    result = crewboard("submit", "support", "--file", path, "--json", *options)

    fields = ("external_id", "message", "priority", "requester")
    assert [[task[name] for name in fields] for task in result.json["results"]] == [
        ["101", "My café was charged twice", "critical", "ann@shop.example"],
        ["102", "It crashed", "normal", "bob@shop.example"],
    ]
    assert "The column “Description” is read as `message`." in result.err


@pytest.mark.parametrize(
    ("command", "field_name", "count_key"),
    [
        (["routing", "test", "support", "--no-llm"], "text", "rows"),
        (["eval", "support", "--estimate"], "message", "total"),
    ],
)
def test_command_names_the_option_that_resolves_each_ambiguity(
    crewboard, crew, model, tmp_path, command, field_name, count_key
):
    (path := tmp_path / "export.csv").write_bytes(AMBIGUOUS_CSV)
    arguments = [*command, path, "--json"]

    assert "line 2: the file is not UTF-8" in (error := crewboard(*arguments).err)
    assert "--encoding NAME" in error
    arguments += ["--encoding", "cp1252"]
    assert f'--column {field_name}="NAME"' in crewboard(*arguments).err
    assert crewboard(*arguments, "--column", f"{field_name}=Description").json[count_key] == 2


def test_column_that_resembles_a_field_can_be_ignored(crewboard, crew, tmp_path):
    (path := tmp_path / "export.csv").write_text("Description,Requested\nHello,2027-01-04\n")

    assert "did you mean requester?" in crewboard("submit", "support", "--file", path).err
    assert crewboard("submit", "support", "--file", path, "--column", "requester=").status == 0
    assert Task.objects.get().request.requester is None


def test_rest_uploads_examples_and_cases(app):
    app.apply_crew()
    files = {"file": ("export.csv", AMBIGUOUS_CSV)}
    examples_url, cases_url = "crews/support/examples/upload/", "crews/support/case-sets/upload/"

    assert "encoding: line 2" in app.post(examples_url, files=files, expect=400)["detail"]
    assert "text_column: several" in app.post(f"{examples_url}?encoding=cp1252", files=files, expect=400)["detail"]
    app.create_client("viewer").post(examples_url, files=files, expect=403)
    assert list_labels(app) == set()
    assert app.post(f"{examples_url}?encoding=cp1252&text_column=Description", files=files)["added"] == 2
    assert list_labels(app) == EXPECTED_LABELS

    case_set = app.post(f"{cases_url}?name=Export&encoding=cp1252&message_column=Description", files=files)
    assert app.get(f"crews/support/case-sets/{case_set['id']}/cases/")["results"][-1]["case"] == {
        "message": "My café was charged twice",
        "priority": "critical",
        "expect": {"to": "Billing"},
    }
