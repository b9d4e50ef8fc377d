from routing.services import drift
from tests.support.model import build_classifier_reply

REFUND = "please refund my invoice payment"


def test_router_is_suspended_while_llm_disagrees_and_resumes_when_it_agrees(routing_crew, model, monkeypatch):
    monkeypatch.setattr(drift, "SPOT_CHECK_RATE", 0.5)
    routing_crew.train_router()
    model.set_replies(router=build_classifier_reply("technical"))
    routing_crew.submit_and_wait([REFUND] * 12)
    routing_crew.list_examples()
    assert "the LLM sent 6 of the last 6" in routing_crew.router_status["message"]

    model.set_replies(router=build_classifier_reply("billing"))
    assert {task["route"]["by"] for task in routing_crew.submit_and_wait([REFUND] * 40)} == {"llm"}
    routing_crew.list_examples()
    assert routing_crew.route_message(REFUND)["by"] == "learned"


def test_router_is_suspended_after_repeated_corrections_but_not_after_one(routing_crew, app):
    routing_crew.train_router()
    tasks = routing_crew.submit_and_wait([REFUND] * 10)
    app.post_task_action(tasks[0], "label", agent="technical")
    assert routing_crew.router_status["state"] == "answering"
    routing_crew.list_examples()
    for task in tasks[1:5]:
        app.post_task_action(task, "label", agent="technical")
    assert "people corrected 5 of the last 10" in routing_crew.router_status["message"]
    assert routing_crew.route_message(REFUND)["by"] != "learned"


def test_spot_check_rate_is_five_percent_for_any_traffic_period():
    for period in (1, 2, 5, 10, 20):
        assert 40 <= sum(drift.is_spot_check(period * n) for n in range(1000)) <= 60
