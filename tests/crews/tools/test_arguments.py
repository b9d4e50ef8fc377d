import json

import pytest

from crews.tools.arguments import InvalidArgumentsError, find_missing_binding, parse_arguments, prepare_arguments
from tests.crews.tools.helpers import ATTRIBUTES, BIND, build_http_tool

URL = "http://127.0.0.1/accounts/{account}/invoices/{invoice}?tenant=acme"
SCHEMA = {"properties": {"invoice": {}, "amount": {"type": "number", "maximum": 500}}}
REFUND = build_http_tool(URL, "POST", parameters=SCHEMA, bind=BIND)
FREE_FORM_REFUND = build_http_tool(URL, "POST", parameters=SCHEMA | {"additionalProperties": True}, bind=BIND)


def prepare_call_arguments(tool, attributes=ATTRIBUTES, **arguments):
    return prepare_arguments(tool, json.dumps(arguments), attributes)


def test_empty_text_is_no_arguments():
    assert parse_arguments(" \n") == {}


@pytest.mark.parametrize(
    ("raw", "expected_error"),
    [
        ("{amount: 5}", "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ('{"a": NaN}', "not a number"),
        ('{"a": [-Infinity]}', "too large"),
        ('{"a": 1e999}', "too large"),
        pytest.param('{"a": ' + "9" * 400 + "}", "too large", id="long integer"),
        ('{"a": 1, "a": 500}', "given twice"),
        ('{"a": {"\\u0000": 1, "\\ud800": 2}}', "given twice"),
        pytest.param('{"a": ' + "[" * 30 + "]" * 30 + "}", "nested", id="deep"),
        pytest.param('{"a": ' + "[" * 100_000, "nested", id="very deep"),
    ],
)
def test_ambiguous_or_unsafe_json_is_refused(raw, expected_error):
    with pytest.raises(InvalidArgumentsError, match=expected_error):
        parse_arguments(raw)


def test_nul_and_lone_surrogates_are_replaced():
    assert parse_arguments('{"a\\u0000": ["\\ud800", "\\ud83d\\ude00"]}') == {"a\ufffd": ["\ufffd", "😀"]}


def test_model_is_offered_no_bound_argument_and_must_give_those_in_the_url():
    assert REFUND.definition.parameters == {"type": "object", **SCHEMA, "required": ["invoice"]}


def test_bound_values_join_the_models_arguments():
    assert prepare_call_arguments(REFUND, invoice="in-1", amount=5) == {
        "invoice": "in-1",
        "amount": 5,
        "account": "acct-1",
    }


def test_schema_violation_is_described_in_the_error():
    with pytest.raises(InvalidArgumentsError, match="amount: 501 is greater than the maximum of 500"):
        prepare_call_arguments(REFUND, invoice="in-1", amount=501)


def test_unlisted_argument_is_refused_unless_the_schema_allows_others():
    with pytest.raises(InvalidArgumentsError, match="did you mean amount"):
        prepare_call_arguments(REFUND, invoice="in-1", amout=5)
    assert prepare_call_arguments(FREE_FORM_REFUND, invoice="in-1", note="hi")["note"] == "hi"


@pytest.mark.parametrize("name", ["account", "ACCOUNT", " account", "account[]", "Tenant"])
def test_model_cannot_set_what_the_server_sets(name):
    with pytest.raises(InvalidArgumentsError, match="set by the server"):
        prepare_call_arguments(FREE_FORM_REFUND, invoice="in-1", **{name: "acct-2"})


@pytest.mark.parametrize(
    "value", ["", " ", ".", "..", "..;x", "../acct-2", "a/b", "a\\b", "%2e%2e", "a%2Fb", "a%252Fb", "a\n", None, [1]]
)
def test_value_that_would_change_the_path_is_refused(value):
    with pytest.raises(InvalidArgumentsError, match="“invoice” goes into the address"):
        prepare_call_arguments(REFUND, invoice=value)


def test_bound_value_cannot_change_the_path_or_add_a_header():
    with pytest.raises(InvalidArgumentsError, match=r"user\.accountId goes into the address"):
        prepare_call_arguments(REFUND, {"user": {"accountId": ".."}}, invoice="in-1")
    with pytest.raises(InvalidArgumentsError, match="goes into a header"):
        prepare_call_arguments(
            build_http_tool("http://127.0.0.1/", headers={"X-A": "{account}"}, bind=BIND),
            {"user": {"accountId": "a\nb"}},
        )


@pytest.mark.parametrize("user", [{}, None, "text", {"accountId": None}, {"accountId": " "}, {"accountId": []}])
def test_task_without_the_bound_attribute_cannot_use_the_tool(user):
    assert find_missing_binding(REFUND, {"user": user}) == "user.accountId"
    with pytest.raises(InvalidArgumentsError, match=r"has no user\.accountId"):
        prepare_call_arguments(REFUND, {"user": user}, invoice="in-1")


def test_zero_is_a_valid_bound_value():
    assert prepare_call_arguments(REFUND, {"user": {"accountId": 0}}, invoice=1.5)["account"] == 0


def test_bound_argument_that_a_branch_requires_is_neither_offered_nor_asked_for():
    branch = {"properties": {"account": {}, "amount": {}}, "required": ["account", "amount"]}
    tool = build_http_tool("http://127.0.0.1/", "POST", parameters={"allOf": [branch]}, bind=BIND)
    assert "account" not in json.dumps(tool.definition.parameters)
    assert prepare_call_arguments(tool, amount=5) == {"amount": 5, "account": "acct-1"}


def test_other_spelling_of_a_listed_argument_is_refused_even_where_others_are_allowed():
    with pytest.raises(InvalidArgumentsError, match="“Amount” is not an argument"):
        prepare_call_arguments(FREE_FORM_REFUND, invoice="I-1", amount=5, Amount=9000)
