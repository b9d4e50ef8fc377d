import json

import pytest

from boards.cards.models.task import Task
from tests.support.crews import build_support_crew
from tests.support.installation import Installation
from tests.support.model import build_classifier_reply, build_tool_call


def test_options_are_accepted_before_and_after_the_text(crewboard, crew):
    task = crewboard(
        *("submit", "support", "--attribute", "user.plan=pro", "Hello.", "--attribute", "user.zip=01234"),
        *("--input", "sum=a=b", "--to", "billing", "--json"),
    ).json
    assert (task["message"], task["agent"], task["inputs"]) == ("Hello.", "billing", {"sum": "a=b"})
    assert task["attributes"] == {"user": {"plan": "pro", "zip": "01234"}}


def test_rows_of_a_file_override_the_options_and_unused_columns_are_named(crewboard, crew, tmp_path):
    (path := tmp_path / "requests.csv").write_text(
        "Message;Priority;attributes.user.plan;Colour\nA;High;pro;red\nB;;;\n"
    )
    result = crewboard(
        "submit", "support", "--file", path, "--priority", "low", "--attribute", "user.plan=free", "--json"
    )
    tasks = [(task["message"], task["priority"], task["attributes"]["user"]["plan"]) for task in result.json["results"]]
    assert tasks == [("A", "high", "pro"), ("B", "low", "free")]
    assert result.err == "The column “colour” is not used.\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("message,to\n" + "Fine,billing\n" * 600 + "Bad,legal\n", "line 602: to: there is no destination “legal”"),
        ("message,priorty\nA,high\n", "did you mean priority?"),
        ('{"message": "A"}\n{"text": "B"}\n', "line 2: message: is required"),
    ],
    ids=["late row", "misspelt column", "no message"],
)
def test_invalid_file_submits_nothing(crewboard, crew, tmp_path, content, expected):
    (path := tmp_path / "requests").write_text(content)
    assert expected in crewboard("submit", "support", "--file", path).err
    assert not Task.objects.exists()


def test_with_no_server_wait_runs_its_own_tasks_and_no_others(crewboard, crew, model):
    model.set_replies(general="Plain \x1b[2Jtext.")
    earlier = crewboard("submit", "support", "Earlier.", "--to", "general").out.strip()
    result = crewboard("submit", "support", "--wait", "Now.", "--to", "general")
    assert (result.status, result.out) == (0, "Plain [2Jtext.\n")
    assert (Task.objects.get(pk=earlier).status, len(model.requests)) == ("queued", 1)


def test_workflow_needs_no_text(crewboard, crew_file, model):
    workflow = {"handles": "News.", "stages": {"draft": {"agent": "general", "task": "Write about {topic}."}}}
    crew_file.write_text(json.dumps(build_support_crew("http://127.0.0.1", workflows={"news": workflow})))
    crewboard("apply", crew_file)
    assert (
        crewboard("submit", "support", "--to", "news", "--input", "topic=tea", "--wait").out
        == "An answer from general.\n"
    )
    assert "Write about tea." in model.requests[0].text


def test_apply_warns_of_missing_settings_and_wait_fails_without_a_model(crewboard, crew_file):
    tools = {"get_account": {"http": {"headers": {"Authorization": "${SHOP}"}}}}
    crew_file.write_text(json.dumps(build_support_crew("http://127.0.0.1", model=None, tools=tools)))
    no_model, no_secret, _unpriced = crewboard("apply", crew_file, "--json").json["warnings"]
    assert ("No model is set" in no_model, "secret set SHOP" in no_secret) == (True, True)
    result = crewboard("submit", "support", "Hello.", "--to", "general", "--wait")
    assert (result.status, "No model is set" in result.err, Task.objects.get().status) == (1, True, "queued")


def test_apply_warns_when_the_daily_cost_limit_does_not_cover_a_model(crewboard, crew_file):
    crew = {"crew": "support", "model": "openai/local", "agents": {"general": {"handles": "Anything."}}}
    crew_file.write_text(json.dumps(crew))
    (warning,) = crewboard("apply", crew_file, "--json").json["warnings"]
    assert "daily_tokens bounds it" in warning
    crew_file.write_text(json.dumps(crew | {"models": {"openai/local": {"price": {"input": 0, "output": 0}}}}))
    assert crewboard("apply", crew_file, "--json").json["warnings"] == []


def test_wait_fails_when_a_task_is_not_answered_and_says_why(crewboard, crew, model, tmp_path):
    model.set_replies(billing=build_tool_call("escalate", reason="A legal threat.", summary="Nothing done."))
    (path := tmp_path / "requests.csv").write_text("message,to\nA,general\nB,billing\n")
    result = crewboard("submit", "support", "--file", path, "--wait")
    assert result.status == 1
    assert result.out.startswith("#1 An answer from general.\n\n#2 Not answered (waiting).")
    assert ("A legal threat." in result.out, f"/cards/{Task.objects.get(number=2).pk}/" in result.out) == (True, True)


def test_new_user_gets_an_answer_from_two_commands_and_no_server(tmp_path, model):
    installation = Installation(tmp_path)
    model.set_replies(router=build_classifier_reply("billing"))
    installation.apply_crew(build_support_crew("http://127.0.0.1"))
    result = installation.run_command("submit", "support", "Where is my invoice?", "--wait")
    assert result.stdout == "An answer from billing.\n"
