"""A decimal keeps its digits from the model or the service to everything that shows or sends it."""

import json

from aiohttp import web

from crews.accounts.actor import CLI_ACTOR
from crews.config.document import dump_yaml, parse_yaml_document
from crews.config.models import Crew
from crews.config.services.apply import apply_crew
from tests.support.crews import CUSTOMER_ATTRIBUTES, build_support_crew
from tests.support.model import build_tool_call


def build_json_reply(text):
    return lambda _: web.Response(text=text, content_type="application/json")


def test_lookup_fills_a_placeholder_after_a_dollar_sign_with_the_exact_decimal(app, shop):
    lookup = {"handles": "Balances.", "tool": "get_account", "answer": "You owe ${balance}."}
    app.apply_crew(lookups={"balance": lookup}, tools={"get_account": {"fields": ["balance"]}})
    shop.set_replies(GET=build_json_reply('{"balance": 19.90, "card": 1}'))
    assert app.submit_and_wait(to="balance", attributes=CUSTOMER_ATTRIBUTES)["answer"] == "You owe $19.90."


def test_argument_is_exact_in_the_approval_the_request_and_the_ledger(app, model, shop):
    app.apply_crew(tools={"issue_refund": {"http": {"url": shop.url + "/{account}/{amount}"}}})
    refund = build_tool_call("issue_refund")
    refund["tool_calls"][0]["function"]["arguments"] = '{"amount": 50.000000000000000010}'
    model.set_replies(billing=[refund, "Done."])
    task = app.submit_and_wait(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    approvals = app.http.get(f"approvals/?task={task['id']}")
    assert "50.000000000000000010" in approvals.text
    app.stop_worker()  # so that the next worker reads the approval from the database
    app.start_worker()
    app.post(f"approvals/{approvals.json()['results'][0]['id']}/approve/", {})
    app.wait_for_task(task, status="resolved")
    assert shop.writes[0].path == "/A1/50.000000000000000010"
    assert "50.000000000000000010" in app.http.get(f"tasks/{task['id']}/writes/").text


def test_structured_output_is_exact(app, model):
    app.apply_crew(agents={"general": {"output": {"type": "object"}}})
    model.set_replies(general='Here it is: {"total": 19.90}')
    task = app.submit_and_wait(to="general")
    assert task["answer"] == '{"total": 19.90}'
    assert '"output": {"total": 19.90}' in app.http.get(f"tasks/{task['id']}/").text


def test_crew_saved_by_rest_takes_decimals_with_trailing_zeros(app):
    crew = build_support_crew(
        app.shop.url, limits={"daily_cost": "DECIMAL"}, tools={"get_account": {"timeout": "DECIMAL"}}
    )
    body = json.dumps(crew).replace('"DECIMAL"', "5.50")
    response = app.http.put("crews/support/", content=body, headers={"Content-Type": "application/json"})
    assert '"daily_cost": 5.50' in response.text
    assert app.submit_and_wait(to="general")["status"] == "resolved"


def test_tool_test_is_exact(app):
    app.apply_crew()
    body = '{"arguments": {"amount": 19.90}, "attributes": {"user": {"accountId": 1.10}}}'
    headers = {"Content-Type": "application/json"}
    response = app.http.post("crews/support/tools/issue_refund/test/", content=body, headers=headers)
    assert '{"amount": 19.90, "account": 1.10}' in response.text


def test_tool_stage_is_exact_in_its_constants_and_in_what_it_reads_from_earlier_stages(app, shop):
    stages = {
        "read": {"tool": "get_account"},
        "pay": {"tool": "issue_refund", "arguments": {"amount": "CONSTANT", "invoice": "${read.balance}"}},
    }
    refund = {"http": {"url": shop.url + "/{account}/{amount}"}}
    crew = build_support_crew(
        shop.url, workflows={"flow": {"handles": "All.", "stages": stages}}, tools={"issue_refund": refund}
    )
    apply_crew(parse_yaml_document(dump_yaml(crew).replace("CONSTANT", "5.50").encode()), CLI_ACTOR)
    shop.set_replies(GET=build_json_reply('{"balance": 19.90}'))
    assert app.submit_and_wait(to="flow", attributes=CUSTOMER_ATTRIBUTES)["status"] == "resolved"
    assert (shop.writes[0].path, shop.writes[0].body) == ("/A1/5.50", {"invoice": "$19.90"})
    assert "amount: 5.50\n" in dump_yaml(Crew.objects.get().version.document)


def test_input_after_a_dollar_sign_is_filled_in_an_agents_goal_but_not_required(app, model):
    app.apply_crew(agents={"general": {"goal": "Stay under ${budget}, and never print ${HOME}."}})
    assert app.submit_and_wait(to="general", inputs={"budget": 50})["status"] == "resolved"
    assert "Stay under $50, and never print ${HOME}." in str(model.requests)
