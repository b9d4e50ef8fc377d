"""Bindings and schema keywords, as they are enforced on a call."""

import json

import pytest

from crews.tools.arguments import InvalidArgumentsError, prepare_arguments
from tests.crews.tools.helpers import build_http_tool

ATTRIBUTES = {"jira": {"project": "SUP"}}
PROJECT = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
FIELDS = {"type": "object", "properties": {"summary": {}, "project": PROJECT}, "required": ["summary", "project"]}


def create_issue_tool(fields_schema, key="fields.project.key"):
    parameters = {"properties": {"fields": fields_schema}}
    return build_http_tool("http://127.0.0.1/", "POST", parameters=parameters, bind={key: "jira.project"})


@pytest.mark.parametrize("key", ["fields.project.key", "fields[project][key]"])
@pytest.mark.parametrize("fields_schema", [FIELDS, {"type": "object"}])
def test_nested_binding_is_hidden_from_the_model_and_filled(fields_schema, key):
    tool = create_issue_tool(fields_schema, key)
    assert "project" not in json.dumps(tool.definition.parameters)
    arguments = prepare_arguments(tool, '{"fields": {"summary": "Hi"}}', ATTRIBUTES)
    assert arguments == {"fields": {"summary": "Hi", "project": {"key": "SUP"}}}


@pytest.mark.parametrize("fields_schema", [FIELDS, {"type": "object"}])
@pytest.mark.parametrize(
    "fields",
    [{"project": {"key": "HR"}}, {"project": {"id": "2"}}, {"Project": {"key": "HR"}}, {"project": "HR"}],
    ids=str,
)
def test_model_cannot_set_or_displace_a_nested_binding(fields_schema, fields):
    with pytest.raises(InvalidArgumentsError, match="set by the server"):
        prepare_arguments(
            create_issue_tool(fields_schema), json.dumps({"fields": {"summary": "", **fields}}), ATTRIBUTES
        )


def test_dotted_binding_in_a_query_is_one_field():
    tool = build_http_tool("http://127.0.0.1/", bind={"filter.project": "jira.project"})
    assert prepare_arguments(tool, "{}", ATTRIBUTES) == {"filter.project": "SUP"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "string", "maximum": 500}, '"19.90"', '"900"'),
        ({"type": "string", "maximum": 500}, '"500"', '"$900"'),
        ({"type": "number", "maximum": 500}, "500.00", "500.00000000000000001"),
        ({"type": "number", "exclusiveMinimum": 0}, "0.01", "0.00"),
        ({"type": "number", "multipleOf": 0.01}, "19.99", "19.999"),
        ({"type": "integer"}, "2.0", "2.00000000000000000001"),
        ({"format": "email"}, '"ann@shop.example"', '"ann@shop.example, bob@else.example"'),
        ({"format": "date"}, '"2026-02-28"', '"2026-02-30"'),
        ({"format": "date-time"}, '"2026-02-28T10:00:00Z"', '"2026-02-28"'),
        ({"format": "time"}, '"10:00:00+01:00"', '"25:00:00Z"'),
        ({"format": "duration"}, '"P1DT2H"', '"P"'),
        ({"format": "uri"}, '"https://shop.example/a?b"', '"shop example"'),
        ({"format": "hostname"}, '"shop.example"', '"shop.example/a"'),
        ({"format": "uuid"}, '"01a2fa9e-1622-7537-84c6-f0bb46107b75"', '"1"'),
        ({"format": "int32"}, "2147483647", "2147483648"),
    ],
    ids=str,
)
def test_schema_keyword_is_enforced(schema, valid, invalid):
    tool = build_http_tool("http://127.0.0.1/", "POST", parameters={"properties": {"value": schema}})
    assert prepare_arguments(tool, f'{{"value": {valid}}}', {}) == {"value": json.loads(valid)}
    with pytest.raises(InvalidArgumentsError, match="schema: value"):
        prepare_arguments(tool, f'{{"value": {invalid}}}', {})
