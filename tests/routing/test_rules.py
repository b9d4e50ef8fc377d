import pytest

from crews.config.crew_config import CrewConfig
from crews.config.schema.crew import CrewSpec
from routing.rules import apply_rules
from tests.support.crews import build_support_crew
from tests.support.model import build_classifier_reply


def evaluate_rules(rules, message="Hello.", attributes=None):
    spec = CrewSpec.model_validate(build_support_crew("http://127.0.0.1", routing={"rules": rules}))
    return apply_rules(CrewConfig(spec), message, attributes or {})


@pytest.mark.parametrize(
    ("message", "word"),
    [
        ("a terror of a week", None),
        ("my Bugatti", None),
        ("Two INVOICES!", "invoice"),
        ("invoice#5678", "invoice"),
        ("请查invoice状态", "invoice"),
        ("ｉｎｖｏｉｃｅ", "invoice"),
        ("late deliveries", "delivery"),
        ("We had DATA\n loss", "data loss"),
        ("metadata loss", None),
        ("ОШИБКА!", "ошибка"),
        ("請求書を送って", "請求"),
        ("HTTP 404.", "404"),
        ("order 14040", None),
        ("I use C++ daily", "c++"),
    ],
)
def test_words_match_whole_in_any_case_and_script(message, word):
    words = ["error", "bug", "invoice", "delivery", "data loss", "ошибка", "請求", "404", "c++"]
    decision = evaluate_rules([{"contains": words, "to": "billing"}], message).decision
    assert (decision and decision.reason) == (word and f"contains “{word}”")


@pytest.mark.parametrize("when", ["user.accountAge < 7", "user.accountAge < 7 days"])
@pytest.mark.parametrize(
    ("user", "matches", "expected_reason"),
    [
        ({}, False, "user.accountAge is missing"),
        ({"accountAge": None}, False, "user.accountAge is null, not a number"),
        ({"accountAge": "3"}, True, None),
        ({"accountAge": 30}, False, None),
        ({"accountAge": "soon"}, False, "user.accountAge is “soon”, not a number"),
    ],
)
def test_condition_that_cannot_be_evaluated_does_not_match_and_says_why(when, user, matches, expected_reason):
    result = evaluate_rules([{"when": when, "to": "billing"}], attributes={"user": user})
    assert bool(result.decision) == matches
    assert result.notes == ([f"the rule “{when}” did not match because {expected_reason}"] if expected_reason else [])


def test_rule_with_no_destination_sets_the_priority_and_the_first_with_one_wins():
    rules = [
        {"when": "vip", "priority": "high"},
        {"contains": "bug", "when": "not vip", "to": "general"},
        {"contains": "bug", "to": "technical"},
        {"contains": "invoice", "to": "billing", "priority": "critical"},
    ]
    result = evaluate_rules(rules, "An invoice bug.", {"vip": True})
    assert (result.decision.to, result.decision.by, result.priority) == ("technical", "rule", "high")


def test_unconditional_rule_has_readable_reason():
    assert evaluate_rules([{"when": "true", "to": "general"}]).decision.reason == "it takes every request"


def test_route_reason_explains_skipped_rule(app, model):
    app.apply_crew(routing={"rules": [{"when": "user.accountAge < 7 days", "to": "technical"}]})
    model.set_replies(router=build_classifier_reply("billing"))
    route = app.submit_and_wait(attributes={"user": {"accountAge": "soon"}})["route"]
    assert (route["to"], route["by"]) == ("billing", "llm")
    assert "user.accountAge is “soon”" in route["reason"]


def test_callers_destination_overrides_rule_and_skips_classifier(app, model):
    app.apply_crew(routing={"rules": [{"contains": "bug", "to": "technical"}]})
    routes = [app.submit_and_wait("A bug.", **more)["route"] for more in ({}, {"to": "Billing Agent"})]
    assert [(route["to"], route["by"]) for route in routes] == [("technical", "rule"), ("billing", "caller")]
    assert model.get_requests("router") == []


VISIBLE_TEXT_RULES = [
    {"contains": "data loss", "priority": "critical"},
    {"contains": "invoice", "to": "billing"},
    {"contains": "password", "to": "technical"},
]
ATTRIBUTION = "On Mon, 4 Jan 2027, Help <help@example.com> wrote:"
QUOTE = f"{ATTRIBUTION}\n> Your invoice shows data loss."


@pytest.mark.parametrize(
    "message",
    [
        "data&nbsp;loss",
        "<p>We had data&#160;<b>lo</b>ss</p>",
        "<div>data</div><div>loss</div>",
        "<table><tr><td>data<td>loss</table>",
        '<style>.invoice {}</style><p class="invoice">data<br>loss<!-- invoice --></p>',
        '<div style="DISPLAY: none"><b>invoice</b></div><a href="/invoice">data loss</a>',
        "<html><body><p>Hello</p></body></html><p>data loss</p>",
        "If 1 < 2, <script> causes data loss",
    ],
)
def test_rules_match_only_visible_text(message):
    result = evaluate_rules(VISIBLE_TEXT_RULES, message)

    assert (result.priority, result.decision) == ("critical", None)


@pytest.mark.parametrize(
    "message",
    [
        f"How do I reset my password?\n\n{QUOTE}",
        f"Password?\n\n{QUOTE}",
        f"{QUOTE}\n\nWhat is my password?",
        f"My password fails.\n\n{ATTRIBUTION}\n---------- Forwarded message ---------\nYour invoice",
        "My password fails.\nFrom: Help\nSent: Monday\n\nYour invoice shows data loss.",
        "Mein password?\n\nAm 04.01.2027 um 09:12 schrieb Hilfe:\nYour invoice shows data loss.",
        "<p>My password fails.</p><div>On Monday, Help wrote:</div><blockquote><p>Your invoice</p></blockquote>",
        "<p>My password fails.</p><hr><div><b>From:</b> Help<br><b>Sent:</b> Monday</div><p>Your invoice</p>",
        "My trip:\n\nFrom: London\nTo: Paris\nDate: Monday\n\nI lost my password.",
        "Hello.\n--- Account details ---\nProblem: my password",
        "On Monday I wrote a review.\nNow this happens:\nmy password fails.",
    ],
)
def test_rules_match_new_text_and_not_the_quoted_thread(message):
    result = evaluate_rules(VISIBLE_TEXT_RULES, message)

    assert (result.priority, result.decision.to) == (None, "technical")


@pytest.mark.parametrize(
    "message",
    [
        QUOTE,
        f"Sent from my iPhone\n\n{QUOTE}",
        f"Hello, please see below.\n\n{QUOTE}",
        "Can you look into it?\n\n---------- Forwarded message ---------\nFrom: Ann\nSent: Monday\n\nMy invoice",
        "Can you look into it?\n\n> Begin forwarded message:\n>\n> My invoice is wrong.",
        "Subject: FW: Help\n\nCan you look into it?\n\nFrom: Ann\nSent: Monday\n\nMy invoice is wrong.",
        "<blockquote>My invoice is wrong.</blockquote>",
    ],
)
def test_rules_match_the_quote_when_it_is_the_request(message):
    assert evaluate_rules(VISIBLE_TEXT_RULES, message).decision.to == "billing"


@pytest.mark.parametrize(
    "question",
    ["Why is my balance below zero?", "My speed is below 10 Mbps.", "How do I set up call forwarding?"],
)
def test_question_that_does_not_refer_to_the_quote_is_matched_alone(question):
    assert evaluate_rules(VISIBLE_TEXT_RULES, f"{question}\n\n{QUOTE}").decision is None


def test_task_is_routed_by_its_visible_new_text_and_keeps_its_whole_message(app):
    app.apply_crew(routing={"rules": VISIBLE_TEXT_RULES})
    message = "<p>My password caused data&nbsp;loss.</p><blockquote>Your invoice</blockquote>"

    task = app.submit_and_wait(message)

    assert (task["route"]["to"], task["priority"], task["message"]) == ("technical", "critical", message)
