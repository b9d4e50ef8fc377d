from email import message_from_string, policy
from urllib.parse import parse_qsl, urlsplit

import pytest

from crews.tools.arguments import InvalidArgumentsError, prepare_arguments
from crews.tools.call import call_tool
from tests.crews.tools.helpers import build_http_tool

FORM = "application/x-www-form-urlencoded"
ARGUMENTS = {
    "note": "café & co",
    "paid": False,
    "absent": None,
    "tags": ["a", 2],
    "metadata": {"source": "crew", "flags": {"urgent": True}},
    "lines": [{"id": 1}, {"id": 2}],
}
PAIRS = [
    ("note", "café & co"),
    ("paid", "false"),
    ("tags", "a"),
    ("tags", "2"),
    ("metadata[source]", "crew"),
    ("metadata[flags][urgent]", "true"),
    ("lines[0][id]", "1"),
    ("lines[1][id]", "2"),
]


def send_arguments(service, method, content_type, **arguments):
    headers = {"content-type": content_type} if content_type else {}
    outcome = service.call_tool(
        build_http_tool(service.url, method, headers, argument_names=arguments), {}, **arguments
    )
    assert outcome.status == "done", outcome.content
    return service.requests[-1]


def test_query_has_the_fields_of_a_form(service):
    assert parse_qsl(urlsplit(send_arguments(service, "GET", None, **ARGUMENTS).path).query) == PAIRS


def test_declared_form_is_sent_as_a_form(service):
    request = send_arguments(service, "POST", FORM, **ARGUMENTS)
    assert (request.headers.getall("Content-Type"), parse_qsl(request.body)) == ([FORM], PAIRS)


def test_declared_multipart_is_sent_with_its_boundary(service):
    request = send_arguments(service, "POST", "Multipart/Form-Data", **ARGUMENTS)
    [content_type] = request.headers.getall("Content-Type")
    message = message_from_string(f"Content-Type: {content_type}\r\n\r\n{request.body}", policy=policy.HTTP)
    parts = [
        (part.get_param("name", header="Content-Disposition"), part.get_payload()) for part in message.iter_parts()
    ]
    assert parts == PAIRS


@pytest.mark.parametrize(
    ("content_type", "value", "expected_body"),
    [
        (f"{FORM}; charset=ISO-8859-1", "é", "value=%E9"),
        ("text/xml; charset=ISO-8859-1", "<a>é</a>", "<a>é</a>"),
        ("text/plain", "Hello", "Hello"),
        ("application/vnd.api+json", "a", '{"value": "a"}'),
        ("application/x-amz-json-1.1", "a", '{"value": "a"}'),
        ("application/json-patch+json", [{"op": "remove"}], '[{"op": "remove"}]'),
    ],
)
def test_body_follows_the_declared_media_type_and_charset(service, content_type, value, expected_body):
    request = send_arguments(service, "POST", content_type, value=value)
    assert (request.headers["Content-Type"], request.body) == (content_type, expected_body)


@pytest.mark.parametrize(
    ("content_type", "arguments"), [("text/xml", {"a": "1", "b": "2"}), (f"{FORM}; charset=ascii", {"a": "é"})]
)
def test_body_that_cannot_follow_its_declaration_is_not_sent(service, content_type, arguments):
    tool = build_http_tool(service.url, "POST", {"Content-Type": content_type}, argument_names=arguments)
    assert (service.call_tool(tool, {}, **arguments).status, service.requests) == ("failed", [])


def test_nested_key_cannot_forge_another_form_field():
    tool = build_http_tool("http://127.0.0.1/", "POST", {"Content-Type": FORM}, argument_names=["metadata"])
    with pytest.raises(InvalidArgumentsError, match="bracket"):
        prepare_arguments(tool, '{"metadata": {"account]": "other"}}', {})


@pytest.mark.parametrize(
    ("method", "headers", "expected"),
    [
        ("GET", {}, "/0.10?amount=19.90&count=2&rate=0.123456789012345678901"),
        ("POST", {"Content-Type": FORM}, "/0.10amount=19.90&count=2&rate=0.123456789012345678901"),
        ("POST", {}, '/0.10{"amount": 19.90, "count": 2, "rate": 0.123456789012345678901}'),
    ],
)
def test_numbers_are_sent_with_their_digits_and_declared_types(service, method, headers, expected):
    properties = {"fee": {}, "amount": {"type": "number"}, "count": {"type": "integer"}, "rate": {"type": "number"}}
    tool = build_http_tool(service.url + "/{fee}", method, headers, parameters={"properties": properties})
    raw_arguments = '{"fee": 0.10, "amount": 19.90, "count": 2.0, "rate": 0.123456789012345678901}'
    service.serve_during({}, call_tool(tool, prepare_arguments(tool, raw_arguments, {}), {}))
    assert service.requests[0].path + service.requests[0].body == expected
