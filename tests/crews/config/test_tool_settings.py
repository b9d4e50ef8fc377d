"""A safety setting of a tool either takes effect or is refused when the crew is saved."""

import json

import pytest

from crews.accounts.actor import CLI_ACTOR
from crews.common.exceptions import InvalidInputError
from crews.config.document import build_json_document
from crews.config.models import CrewVersion, get_crew_config
from crews.config.services.apply import apply_crew
from tests.support.crews import build_support_crew

URL = "http://127.0.0.1"
ORDER = {"type": "object", "properties": {"total": {"type": "number"}}}


def build_refund_crew(**settings):
    return build_support_crew(URL, tools={"issue_refund": settings})


def build_argument_crew(schema, **settings):
    return build_refund_crew(parameters={"properties": {"value": schema}}, **settings)


def save_crew(document):
    return apply_crew(build_json_document(document), CLI_ACTOR)


INVALID_CREWS = [
    (build_argument_crew({"type": "string", "maximum": 500}), "maximum.*number"),
    (build_argument_crew({"maximum": 500}), "maximum.*number"),
    (build_argument_crew({"type": ["number", "string"], "maximum": 500}), "maximum.*number"),
    (build_argument_crew({"type": "integer", "pattern": "^1"}), "pattern.*string"),
    (build_argument_crew({"type": "array", "maxLength": 3}), "maxLength.*string"),
    (build_argument_crew({"type": "array", "items": {"type": "string", "minimum": 1}}), "items.minimum"),
    (build_argument_crew({"type": "string", "allOf": [{"maximum": 5}]}), "maximum.*number"),
    (build_argument_crew({"type": "number", "maximun": 5}), "did you mean maximum"),
    (build_argument_crew({"type": "number", "then": {"maximum": 5}}), "without `if`"),
    (build_argument_crew({"type": "string", "format": "iban"}), "iban"),
    (build_argument_crew({"type": "number", "format": "email"}), "email.*string"),
    (build_argument_crew({"type": "array"}, bind={"value.id": "user.id"}), "value.id"),
    (
        build_argument_crew({"type": "object", "properties": {"id": {"enum": [1]}}}, bind={"value.id": "user.id"}),
        "enum",
    ),
    (build_argument_crew(ORDER, approval="value.totl != null"), "did you mean total"),
    (build_argument_crew({"type": "string"}, approval="value > '50'"), "without quotes"),
    (build_argument_crew({"enum": ["USD", "EUR"]}, approval="value == 'usd'"), "never"),
    (build_argument_crew({"type": "number"}, approval="value in ['high']"), "never"),
    (build_refund_crew(bind={"Invoice": "user.invoice"}), "invoice"),
    (build_refund_crew(http={"url": URL + "/refunds#{account}"}), "fragment"),
    (build_refund_crew(http={"url": URL + "/refunds?account=1"}), "query"),
    (build_refund_crew(http={"headers": {"Content-Type": "text/xml"}}), "one argument"),
    (build_refund_crew(http={"headers": {"Content-Type": "application/json; charset=nope"}}), "nope"),
    (build_refund_crew(http={"headers": {"Content-Encoding": "gzip"}}), "Content-Encoding"),
    (build_refund_crew(fields=["lines[*].id"]), "dotted path"),
    (build_support_crew(URL, tools={"get_account": {"approvers": ["lead@shop.example"]}}), "never needs approval"),
    (build_support_crew(URL, tools={"crm": {"mcp": {"url": URL + "/{account}", "tools": ["find"]}}}), "not filled"),
    (build_support_crew(URL, agents={"general": {"output": {"type": "string", "maximum": 5}}}), "maximum.*number"),
]


def test_setting_that_would_have_no_effect_is_rejected(db, subtests):
    for document, message in INVALID_CREWS:
        with subtests.test(message), pytest.raises(InvalidInputError, match=message):
            save_crew(document)
    assert not CrewVersion.objects.exists()


def test_settings_that_take_effect_are_saved(db):
    value = {
        "type": "object",
        "x-internal": True,
        "properties": {
            "maximum": {"type": ["number", "null"], "format": "double", "anyOf": [{"maximum": 5}, {"minimum": 9}]},
            "currency": {"enum": ["USD", "EUR"], "description": "ISO 4217"},
            "account": {"type": "string"},
        },
    }
    approval = "value.maximum > 2 or value.currency != 'USD' or value.account == 'A1'"
    assert save_crew(build_argument_crew(value, approval=approval, bind={"value.account": "user.accountId"})).created


def test_stored_version_with_an_ineffective_setting_still_loads(db):
    save_crew(build_support_crew(URL))
    CrewVersion.objects.update(definition=json.dumps(INVALID_CREWS[0][0]))
    get_crew_config.cache_clear()
    parameters = get_crew_config(CrewVersion.objects.get().pk).spec.tools["issue_refund"].parameters
    assert parameters["properties"]["value"] == {"type": "string", "maximum": 500}
