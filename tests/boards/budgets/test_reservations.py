"""Reservations keep tasks and crews within their token and cost budgets."""

import json

import pytest
from aiohttp import web

from tests.support.loopback import BlockedResponse, wait_until
from tests.support.model import build_tool_call, build_verdict_reply
from tests.support.tasks import BILLING_SUBMISSION, freeze_clock, wait_for_reason_code

# A thousandth of a dollar for each token out, so the scripted model's 20 tokens cost two cents.
OUTPUT_ONLY_PRICE = {"price": {"input": 0, "output": 1000}}
PRICES = {f"openai/{name}": OUTPUT_ONLY_PRICE for name in ("router", "billing", "technical", "general")}


def build_usage(tokens):
    return {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}


def build_usage_script(usage):
    """Return a model script that answers "Done." and reports `usage`."""
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    metadata = {"id": "1", "object": "chat.completion", "created": 1, "model": "general"}
    return lambda _: web.json_response({**metadata, "choices": [choice], "usage": usage})


@pytest.fixture
def endless_reads(model, shop):
    model.set_replies(billing=build_tool_call("get_account"))
    shop.set_replies(GET=lambda _: {"visit": len(shop.received)})


def test_task_stops_before_max_tokens_and_resumes_once_it_is_raised(app, model, endless_reads):
    app.apply_crew(limits={"max_tokens": 4000}, agents={"billing": {"max_output_tokens": 50}})
    task = app.submit_and_wait(**BILLING_SUBMISSION)
    assert (task["waiting_for"], task["reason"]["code"], task["answer"]) == ("person", "max_tokens", None)
    assert 0 < get_total_tokens(task) <= 4000

    model.set_replies(billing="Done.")
    app.post_task_action(task, "retry")
    assert app.wait_until_finished_or_blocked(task)["answer"] == "Done."


def test_task_stops_before_max_cost(app, model, endless_reads):
    app.apply_crew(models=PRICES, limits={"max_cost": 0.1}, agents={"billing": {"max_output_tokens": 30}})
    task = app.submit_and_wait(**BILLING_SUBMISSION)
    assert (task["reason"]["code"], task["usage"]["cost"]) == ("max_cost", pytest.approx(0.08))
    assert [request.body.get("max_tokens") or request.body["max_completion_tokens"] for request in model.requests] == [
        30
    ] * 4


def test_longer_prompt_of_a_new_version_is_reserved_in_full(app, model):
    settings = {"max_iter": 1, "max_output_tokens": 50}
    app.apply_crew(limits={"max_tokens": 5000}, agents={"billing": settings})
    model.set_replies(billing=[build_tool_call("get_account"), "Done."])
    task = app.submit_and_wait(**BILLING_SUBMISSION)
    app.apply_crew(limits={"max_tokens": 5000}, agents={"billing": settings | {"backstory": "Check twice. " * 2000}})
    app.post_task_action(task, "retry")
    assert (app.wait_until_finished_or_blocked(task)["reason"]["code"], len(model.requests)) == ("max_tokens", 1)


def get_total_tokens(task):
    return task["usage"]["input_tokens"] + task["usage"]["output_tokens"]


def test_longest_message_is_counted_by_prefix_and_then_sent_in_full_within_the_default_limit(app, model):
    app.apply_crew()
    model.set_replies(billing=["OK", build_tool_call("get_account"), "Done."])
    task = app.submit_and_wait(message := "word " * 51_000 + "end.", **BILLING_SUBMISSION)
    assert (task["answer"], get_total_tokens(task) <= 200_000) == ("Done.", True)
    assert [message in request.text for request in model.requests] == [False, True, True]


def test_request_that_a_turn_has_counted_is_not_reserved_by_its_bytes_again(app, model):
    app.apply_crew(agents={"general": {"guardrails": [{"judge": "It is kind."}]}})
    model.set_replies(general=["Done.", build_verdict_reply(True)])
    assert (app.submit_and_wait("word " * 36_000, to="general")["answer"], len(model.requests)) == ("Done.", 2)


def test_message_with_one_token_per_byte_is_counted_once_and_never_exceeds_the_limit(app, model):
    app.apply_crew()
    model.set_replies(general=lambda request: build_usage_script(build_usage(len(request.text)))(request))
    task = app.submit_and_wait("x" * 220_000, to="general")
    assert (task["reason"]["code"], len(model.requests), get_total_tokens(task) <= 200_000) == ("max_tokens", 1, True)
    assert "a token for each byte" in task["reason"]["message"]


def test_task_too_large_for_the_daily_budget_blocks_no_other(app, model, caplog):
    app.apply_crew(models={"openai/general": {"price": {"input": 10, "output": 10}}}, limits={"daily_cost": 1})
    large_task = wait_for_reason_code(app, app.submit_task("word " * 20_000, to="general"), "daily_cost")
    assert app.submit_and_wait(to="general")["status"] == "resolved"
    assert "has spent $0.00 of its daily_cost of $1." in caplog.text
    app.apply_crew(limits={"daily_cost": 10})
    app.advance_clock(minutes=1)
    app.wait_for_task(large_task, status="resolved")


def test_concurrent_tasks_never_exceed_daily_cost_and_resume_the_next_day(app, model, caplog):
    agent = {"max_output_tokens": 20, "max_concurrent_tasks": 50}
    app.apply_crew(models=PRICES, limits={"daily_cost": 0.25}, agents={"general": agent, "technical": agent})
    freeze_clock(app)
    blocked = BlockedResponse("Done.")
    model.set_replies(general=blocked, technical=blocked)
    app.submit_tasks({"message": "Hello.", "to": to} for to in ["general", "technical"] * 10)
    wait_until(lambda: blocked.waiter_count == 12)
    blocked.release()

    def list_outcomes():
        return sorted((task["reason"] or {"code": task["status"]})["code"] for task in app.get("tasks/")["results"])

    wait_until(lambda: list_outcomes() == ["daily_cost"] * 8 + ["resolved"] * 12, explain=list_outcomes)
    assert len(model.requests) == 12
    assert sum("daily_cost" in record.getMessage() for record in caplog.records) == 1
    app.advance_clock(days=1)
    wait_until(lambda: list_outcomes() == ["resolved"] * 20, explain=list_outcomes)


def test_unpriced_calls_never_exceed_daily_tokens_and_resume_the_next_day(app, model):
    app.apply_crew(limits={"daily_tokens": 25_000})
    freeze_clock(app)
    model.set_replies(general=build_usage_script(build_usage(9_999)), router=build_usage_script(build_usage(1)))
    assert [app.submit_and_wait(to="general")["status"] for _ in range(2)] == ["resolved"] * 2

    task = wait_for_reason_code(app, app.submit_task(to="general"), "daily_tokens")
    assert "used 20,000 of its daily_tokens of 25,000" in task["reason"]["message"]
    assert len(model.requests) == 2
    app.advance_clock(days=1)
    app.wait_for_task(task, status="resolved")


def test_routing_preview_counts_against_daily_tokens(app, model):
    app.apply_crew(limits={"daily_tokens": 10_000})
    model.set_replies(router=build_usage_script(build_usage(9_000)))
    app.post("crews/support/route/", {"message": "Hello."})
    assert "daily_tokens" in app.post("crews/support/route/", {"message": "Hello."}, expect=409)["detail"]


def test_stated_price_of_zero_replaces_daily_tokens(app):
    app.apply_crew(limits={"daily_tokens": 0}, models={"openai/general": {"price": {"input": 0, "output": 0}}})
    assert app.submit_and_wait(to="general")["status"] == "resolved"


def test_raising_daily_cost_resumes_waiting_tasks(app, model):
    app.apply_crew(models=PRICES, limits={"daily_cost": 1})
    task = wait_for_reason_code(app, app.submit_task(to="general"), "daily_cost")
    assert "raise daily_cost" in task["reason"]["message"]
    assert model.requests == []
    app.apply_crew(models=PRICES, limits={"daily_cost": 10})
    app.wait_for_task(task, status="resolved")


def test_lost_calls_reservation_counts_as_spent(app, model):
    app.apply_crew(models=PRICES, agents={"general": {"max_output_tokens": 100}})
    model.set_replies(general=(blocked := BlockedResponse("Late.")))
    task = app.submit_task(to="general")
    wait_until(lambda: blocked.waiter_count)
    assert app.post_task_action(task, "cancel")["usage"]["cost"] == pytest.approx(0.1)


def test_cached_tokens_are_counted_at_their_price(app, model):
    app.apply_crew(models={"openai/general": {"price": {"input": 10, "cached_input": 1, "output": 100}}})
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    model.set_replies(general=build_usage_script(usage | {"prompt_tokens_details": {"cached_tokens": 800}}))
    assert app.submit_and_wait(to="general")["usage"]["cost"] == pytest.approx((200 * 10 + 800 * 1 + 10 * 100) / 1e6)


def test_server_that_reports_no_usage_does_not_bypass_the_limits(app, model):
    app.apply_crew()
    model.set_replies(general=build_usage_script(None))
    usage = app.submit_and_wait(to="general")["usage"]
    assert usage["input_tokens"] > len(json.dumps(model.requests[0].body)) / 4
    assert usage["cost"] is None
