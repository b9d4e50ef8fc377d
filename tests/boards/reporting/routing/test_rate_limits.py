"""Classifier calls that belong to no task keep to `max_rpm`."""

import json
from datetime import timedelta

from boards.cards.models.board import Board
from boards.reporting.routing.services import preview
from tests.support.model import build_classifier_reply
from tests.support.tasks import freeze_clock

MESSAGE = {"message": "Where is my refund?"}


def limit_classifier(routing_crew, model, max_rpm):
    """Set `max_rpm` on the classifier's model, and stop the board's clock."""
    model.set_replies(router=build_classifier_reply("billing"))
    routing_crew.apply_crew(models={routing_crew.crew.config.list_agent_models(None)[0]: {"max_rpm": max_rpm}})
    freeze_clock(routing_crew.app)


def test_preview_is_rejected_if_max_rpm_allows_no_call_within_the_timeout(routing_crew, app, model):
    limit_classifier(routing_crew, model, max_rpm=1)
    assert app.post("crews/support/route/", MESSAGE)["by"] == "llm"
    assert "max_rpm" in app.post("crews/support/route/", MESSAGE, expect=409)["detail"]
    assert len(model.requests) == 1

    app.advance_clock(seconds=60)
    assert app.post("crews/support/route/", MESSAGE)["by"] == "llm"


def test_preview_waits_for_the_slot_after_a_tasks_classifier_call(routing_crew, app, model, monkeypatch):
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(preview, "sleep", record_delay)
    limit_classifier(routing_crew, model, max_rpm=6)
    app.submit_and_wait(MESSAGE["message"])
    for _ in range(2):
        assert app.post("crews/support/route/", MESSAGE)["by"] == "llm"
    assert delays == [10, 20]


def test_routing_test_command_takes_only_slots_that_are_due(routing_crew, app, model, monkeypatch, tmp_path):
    limit_classifier(routing_crew, model, max_rpm=1)

    async def advance_clock(seconds):
        app._clock_offset += timedelta(seconds=seconds)

    monkeypatch.setattr(preview, "sleep", advance_clock)
    path = tmp_path / "examples.jsonl"
    path.write_text("\n".join(json.dumps({"text": f"Refund {index}", "agent": "billing"}) for index in range(3)))
    assert routing_crew.run_command("test", "support", path, "--json")["by"]["llm"] == {"count": 3, "correct": 3}
    assert app._clock_offset >= timedelta(minutes=2)
    assert len(Board.objects.get().state.next_call_times) == 1
