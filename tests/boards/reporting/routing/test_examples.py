import json
from dataclasses import replace

import pytest

from boards.cards.models.task import Task
from tests.support.model import build_classifier_reply

EXAMPLES = "crews/support/examples/"


def write_examples_csv(path, examples):
    rows = ["Text;Agent", *(f"{example.text};{example.destination.title()}" for example in examples)]
    path.write_text("\r\n".join(rows), encoding="utf-8-sig")
    return path


def test_teach_command_is_idempotent(routing_crew, tmp_path):
    file = write_examples_csv(tmp_path / "examples.csv", routing_crew.dataset.build_examples(200))
    first = routing_crew.run_command("teach", "support", file, "--json")
    assert (first["rows"], first["examples"], first["state"]) == (200, 200, "answering")
    assert routing_crew.run_command("teach", "support", file, "--json") == first
    assert len(routing_crew.list_examples()) == 200


def test_oversized_sorted_file_is_sampled_from_every_destination(routing_crew, tmp_path, monkeypatch):
    for module in ("services.training", "learned.fitting"):
        monkeypatch.setattr(f"routing.{module}.MAX_TRAINING_EXAMPLES", 150)
    file = write_examples_csv(
        tmp_path / "examples.csv", sorted(routing_crew.dataset.build_examples(450), key=lambda item: item.destination)
    )
    assert "uses at most 150" in routing_crew.run_command("teach", "support", file)
    assert (
        routing_crew.router_status["examples"],
        routing_crew.route_message("please refund my invoice payment")["to"],
    ) == (
        150,
        "billing",
    )


def test_reply_is_routed_by_its_own_words_and_not_by_the_thread_that_it_quotes(routing_crew):
    thread = "\n\nOn Monday, Help wrote:" + "\n> the parcel delivery courier is late, please help" * 5
    routing_crew.train_router(
        [replace(item, text=item.text + thread) for item in routing_crew.dataset.build_examples(200)]
    )
    for message in ("please refund my invoice payment", f"please refund my invoice payment{thread}"):
        route = routing_crew.route_message(message)
        assert (route["to"], route["by"]) == ("billing", "learned")


@pytest.mark.parametrize("action", ["teach", "test"])
def test_file_with_an_unknown_agent_is_rejected_with_its_row_and_nothing_is_kept(routing_crew, tmp_path, action):
    (file := tmp_path / "examples.csv").write_text("text,agent\nRefund me,billing\nIt crashed,tecnical\n,billing\n")
    with pytest.raises(SystemExit, match=r"line 3: agent: .*“tecnical”.*technical.*\n.*examples.csv: line 4: text"):
        routing_crew.run_command(action, "support", file)
    assert routing_crew.list_examples() == []


def test_test_command_reports_each_tier_without_creating_tasks_or_examples(routing_crew, model, tmp_path):
    routing_crew.apply_crew(routing={"rules": [{"contains": ["lawyer"], "to": "person"}]})
    routing_crew.train_router()
    model.set_replies(
        router=lambda model_request: build_classifier_reply(None if "zebra" in model_request.text else "technical")
    )
    rows = [("lawyer invoice refund", "billing"), ("please refund my invoice payment", "billing")]
    rows += [("server crash error again", "technical"), ("parcel refund zzz qqq", "billing"), ("zebra", None)]
    (file := tmp_path / "test.jsonl").write_text("\n".join(json.dumps({"text": t, "agent": a}) for t, a in rows))

    metrics = routing_crew.run_command("test", "support", file, "--json")
    assert list(metrics) == ["rows", "accuracy", "learned_top_choice", "ms_per_decision", "by"]
    assert (metrics["rows"], metrics["accuracy"]) == (5, 0.6)
    assert metrics["learned_top_choice"] >= 0.75
    assert {tier: (item["count"], item["correct"]) for tier, item in metrics["by"].items()} == {
        "rule": (1, 0),
        "learned": (2, 2),
        "llm": (1, 0),
        "fallback": (1, 1),
    }
    assert "60.0% of 5 rows" in routing_crew.run_command("test", "support", file, "--no-llm")
    assert (len(model.requests), len(routing_crew.list_examples()), Task.objects.count()) == (2, 200, 0)


def test_examples_can_be_added_searched_relabelled_and_deleted(routing_crew, app):
    app.post(EXAMPLES, {"examples": [{"text": "Refund me", "agent": "BILLING"}, {"text": "Hello", "agent": None}]})
    (match,) = routing_crew.list_examples("q=refund")
    assert (match["agent"], match["source"]) == ("billing", "taught")

    for _ in range(2):
        assert app.put(f"{EXAMPLES}{match['id']}/", {"agent": "general"})["source"] == "corrected"
    assert [example["id"] for example in routing_crew.list_examples("agent=general")] == [match["id"]]
    for expected in (204, 404):
        app.send_request("DELETE", f"{EXAMPLES}{match['id']}/", expect=expected)
    assert [example["text"] for example in routing_crew.list_examples()] == ["Hello"]


def test_one_invalid_example_rejects_whole_batch(routing_crew, app):
    body = {"examples": [{"text": "Refund me", "agent": "billing"}, {"text": "Sue them", "agent": "legal"}]}
    assert "examples[1].agent" in json.dumps(app.post(EXAMPLES, body, expect=400))
    assert routing_crew.list_examples() == []


def test_examples_require_permission_on_their_crew(routing_crew, app):
    app.post(EXAMPLES, body := {"examples": [{"text": "Refund me", "agent": "billing"}]})
    example_path = f"{routing_crew.list_examples()[0]['id']}/"
    app.apply_crew(crew="another")
    outsider = app.create_client("admin", "another")

    app.create_client("submitter").get(EXAMPLES, expect=403)
    app.create_client("viewer").post(EXAMPLES, body, expect=403)
    app.create_client("viewer").send_request("DELETE", EXAMPLES + example_path, expect=403)
    outsider.get(EXAMPLES, expect=404)
    outsider.put(f"crews/another/examples/{example_path}", {"agent": None}, expect=404)
    outsider.send_request("DELETE", f"crews/another/examples/{example_path}", expect=404)
