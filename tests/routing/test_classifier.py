import pytest

from crews.config.crew_config import CrewConfig
from crews.config.schema.crew import CrewSpec
from crews.providers.messages import ModelReply
from routing.llm_classifier import parse_classifier_reply
from tests.support.crews import build_support_crew
from tests.support.loopback import BlockedResponse
from tests.support.model import build_classifier_reply


def parse_reply(text):
    return parse_classifier_reply(
        CrewConfig(CrewSpec.model_validate(build_support_crew("http://127.0.0.1"))), ModelReply(text)
    )


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{build_classifier_reply('technical')}\n```",
        f"Sure! Here it is: {build_classifier_reply('technical')} Anything {{else}}?",
        f"<think>Perhaps {build_classifier_reply('billing')}. No.</think>{build_classifier_reply('technical')}",
        build_classifier_reply(" Technical Agent", "90%"),
    ],
)
def test_valid_reply_variants_are_parsed(text):
    decision = parse_reply(text)
    assert (decision.to, decision.by, decision.confidence) == ("technical", "llm", 0.9)


@pytest.mark.parametrize(
    ("text", "expected_reason"),
    [
        (build_classifier_reply("legal"), "“legal”, which is no known agent"),
        (build_classifier_reply(None), "no agent that fits"),
        ("", "was empty"),
        ("Billing, I think.", "was not JSON"),
        (build_classifier_reply("technical", 0.59), "0.59, below 0.6"),
        (build_classifier_reply("technical", 7), "no confidence from 0 to 1"),
    ],
)
def test_unusable_reply_goes_to_the_fallback_with_the_reason(text, expected_reason):
    decision = parse_reply(text)
    assert (decision.to, decision.by) == ("general", "fallback")
    assert expected_reason in decision.reason


@pytest.mark.parametrize(("silent", "expected_reason"), [(True, "the classifier failed"), (False, "was empty")])
def test_task_reaches_the_fallback_when_the_classifier_gives_nothing(app, model, silent, expected_reason):
    app.apply_crew(routing={"timeout": 0.2 if silent else 30})
    model.set_replies(router=BlockedResponse(build_classifier_reply("billing")) if silent else "")
    task = app.submit_and_wait()
    assert (task["status"], task["agent"], task["route"]["by"]) == ("resolved", "general", "fallback")
    assert expected_reason in task["route"]["reason"]


def test_classifier_raises_only_a_priority_that_the_caller_left_unset(app, model):
    app.apply_crew()
    model.set_replies(router=build_classifier_reply("billing", priority="critical"))
    assert [app.submit_and_wait(**more)["priority"] for more in ({}, {"priority": "low"})] == ["critical", "low"]


def test_preview_returns_route_without_creating_task(app, model):
    app.apply_crew()
    model.set_replies(router=build_classifier_reply("billing"))
    route = app.post("crews/support/route/", {"message": "Where is my invoice?"})
    assert route == {"to": "billing", "by": "llm", "confidence": 0.9, "reason": "It fits."}
    assert app.get("tasks/")["results"] == []
