"""Multi-agent stages, observers and live monitoring."""

import pytest

from crews.common.exceptions import InvalidInputError
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.model import build_tool_call, build_verdict_reply

OBSERVER = {"handles": "Watching.", "model": "openai/watcher", "observer": True, "perspective": "I miss nothing."}


def build_question_call(agent, question):
    return build_tool_call("ask_teammate", agent=agent, question=question)


def test_agents_in_one_stage_work_in_phases_each_with_its_directive(app, model, apply_workflow):
    seats = [
        {"agent": "printer", "directive": "Sum up.", "phase": "complete"},
        {"agent": "writer", "directive": "Argue for {topic}."},
        {"agent": "editor", "directive": "Argue against."},
        {"agent": "general"},
    ]
    apply_workflow(
        {"debate": {"task": "Debate.", "agents": seats}},
        agents={"general": {"phase": "start"}, "printer": {"phase": "start"}},
    )
    model.set_replies(general="The facts.", writer="For.", editor="Against.", printer="A draw.")
    assert app.submit_and_wait(to="main", inputs={"topic": "tea"})["answer"] == "A draw."

    assert (model.requests[0].model, model.requests[-1].model) == ("general", "printer")
    (writer,) = model.get_requests("writer")
    assert [text in writer.text for text in ("Argue for tea.", "The facts.", "Argue against.")] == [True, True, False]
    assert all(text in model.requests[-1].text for text in ("For.", "Against."))


def test_observer_sees_every_message_and_speaks_only_when_addressed(app, model, apply_workflow):
    seats = [
        {"agent": "writer"},
        {"agent": "watcher"},
        *({"agent": name, "phase": "complete"} for name in ("editor", "printer", "general")),
    ]
    apply_workflow(
        {"talk": {"task": "Talk.", "agents": seats}}, agents={"watcher": OBSERVER, "general": {"approachable": False}}
    )
    script = [
        build_question_call("editor", "A secret?"),
        build_question_call("printer", "Ink?"),
        build_question_call("general", "You?"),
        build_question_call("billing", "You?"),
        build_question_call("watcher", "Fine?"),
    ]
    model.set_replies(writer=[*script, "Done."], editor="It is 42.")
    app.submit_and_wait(to="main")

    (watcher,) = model.get_requests("watcher")
    assert all(text in watcher.text for text in ("A secret?", "It is 42.", "Ink?", "I miss nothing."))
    assert "A secret?" not in model.get_requests("printer")[0].text
    assert ["Valid ids" in result for result in model.get_requests("writer")[-1].results] == [
        False,
        False,
        True,
        True,
        False,
    ]


def test_live_monitor_reviews_each_turn_and_can_stop_a_write_for_a_person(app, model, shop):
    app.apply_crew(agents={"watcher": OBSERVER | {"live_monitoring": True}})
    model.set_replies(
        billing=[build_tool_call("get_account"), build_tool_call("issue_refund", amount=9), "Refunded."],
        watcher=[
            build_verdict_reply(True),
            build_verdict_reply(False, "No invoice was named."),
            build_verdict_reply(True),
        ],
    )
    task = app.submit_and_wait(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    assert (task["waiting_for"], task["reason"]["code"], shop.writes) == ("person", "observer_stopped", [])
    assert "No invoice was named." in task["reason"]["message"]
    assert all(text in model.requests[-1].text for text in ("seats", "issue_refund"))

    app.post_task_action(task, "retry")
    app.wait_for_task(task, answer="Refunded.")
    assert len(shop.writes) == 1
    assert [event["kind"] for event in app.list_task_items(task, "events")].count("observed") == 2


def test_live_monitoring_needs_an_observer(app):
    with pytest.raises(InvalidInputError, match="needs `observer: true`"):
        app.apply_crew(agents={"general": {"live_monitoring": True}})
