import json

import pytest

from crews.config.crew_config import CrewConfig
from crews.config.schema.crew import CrewSpec
from crews.providers.messages import ModelReply
from routing.llm_classifier import parse_classifier_reply
from tests.support.crews import build_support_crew
from tests.support.model import build_classifier_reply

BILLING, TECHNICAL = ({"agent": agent, "message": f"For {agent}."} for agent in ("billing", "technical"))
SPLIT = build_classifier_reply(None, subtasks=[BILLING, TECHNICAL])


def test_split_is_neither_offered_nor_accepted_unless_the_crew_allows_it(routing_crew, app, model):
    model.set_replies(router=SPLIT)
    task = app.submit_and_wait()
    assert (task["agent"], task["subtasks"]) == ("general", [])
    assert "subtasks" not in json.dumps(model.get_requests("router")[0].body)


def test_messages_similar_to_split_example_are_deferred_and_subtasks_yield_no_label(routing_crew, app, model):
    routing_crew.apply_crew(routing={"split": True})
    model.set_replies(router=SPLIT)
    assert len(app.submit_and_wait(message := "please refund my invoice payment today")["subtasks"]) == 2
    assert "subtasks" in model.get_requests("router")[0].system
    routing_crew.train_router()
    assert routing_crew.route_message(f"{message} again")["by"] == "learned"

    routing_crew.collect_labels_and_refit()
    assert routing_crew.list_derived_labels() == [(None, "llm", True)]
    assert len(app.submit_and_wait(f"{message} again")["subtasks"]) == 2


@pytest.mark.parametrize(
    ("reply", "to", "by"),
    [
        (build_classifier_reply("billing", subtasks=[]), "billing", "llm"),
        (build_classifier_reply(None, subtasks=[TECHNICAL]), "technical", "llm"),
        (
            build_classifier_reply(None, subtasks=[BILLING, {"agent": "legal", "message": "Sue."}]),
            "general",
            "fallback",
        ),
        (build_classifier_reply(None, subtasks=[BILLING, {"agent": "technical"}]), "general", "fallback"),
        (build_classifier_reply(None, subtasks=[BILLING, 7]), "general", "fallback"),
        (build_classifier_reply(None, subtasks=[BILLING] * 1000), "general", "fallback"),
        (build_classifier_reply(None, confidence=0.1, subtasks=[BILLING, TECHNICAL]), "general", "fallback"),
    ],
    ids=["no parts", "one part", "unknown agent", "no message", "not a part", "too many", "unsure"],
)
def test_invalid_split_creates_no_subtask(reply, to, by):
    config = CrewConfig(CrewSpec.model_validate(build_support_crew("https://shop.example")))
    decision = parse_classifier_reply(config, ModelReply(reply), may_split=True)
    assert (decision.to, decision.by, decision.subtasks) == (to, by, ())
