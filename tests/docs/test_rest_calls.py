import json
import re
import shlex
from functools import cache
from urllib.parse import parse_qs

import pytest
from django.urls import is_valid_path
from jsonschema import Draft202012Validator

from crews.api.openapi import API_PREFIX, build_openapi_schema
from tests.docs.manual import extract_code, parametrize_pages

get_schema = cache(build_openapi_schema)


def extract_calls(line):
    """Yield the method, the path with its query, and any JSON body of the REST call in `line`."""
    if match := re.match(r"(GET|POST|PUT|PATCH|DELETE) ([^?\s]\S*)(?:\s+(\{.*))?", line):
        yield match.groups()
    elif "curl " in line and (path := re.search(rf"{API_PREFIX}[^\s\"')]*", line)):
        method = re.search(r"(?:-X|--request) (\w+)", line)
        has_body = re.search(r" (?:-d|--data|--json|-F) ", line)
        body = re.search(r" (?:-d|--data|--json) ('[^']*')", line)
        yield method[1] if method else "POST" if has_body else "GET", path[0], body and shlex.split(body[1])[0]


def find_operations(method, path):
    """Yield the operations whose path ends with `path`, since a page may omit a prefix that it has just shown."""
    segments = path.split("/")
    for template, operations in get_schema()["paths"].items():
        parts = template.split("/")[-len(segments) :]
        is_candidate = len(parts) == len(segments) and parts[0] == segments[0] and method.lower() in operations
        if is_candidate and all(
            part == word or part.startswith("{") for part, word in zip(parts, segments, strict=True)
        ):
            yield operations[method.lower()]


def find_error(method, address, body):
    path, _, query = address.partition("?")
    if path.startswith("/") and not path.startswith(API_PREFIX):
        return None if is_valid_path(path) else "there is no such page"
    errors = [find_request_error(operation, query, body) for operation in find_operations(method, path)]
    return None if None in errors else next(iter(errors), "there is no such call")


def find_request_error(operation, query, body):
    parameter_names = {parameter["name"] for parameter in operation.get("parameters", ())}
    if unknown := parse_qs(query, keep_blank_values=True).keys() - parameter_names:
        return f"it takes no {unknown}"
    if body:
        body_schema = operation["requestBody"]["content"]["application/json"]["schema"]
        errors = Draft202012Validator(body_schema | {"components": get_schema()["components"]}).iter_errors(
            json.loads(body)
        )
        return next((error.message for error in errors), None)
    return None


@parametrize_pages
def test_documented_calls_match_the_openapi_schema(page):
    calls = [call for code in extract_code(page) for line in code.lines for call in extract_calls(line)]
    assert {call: error for call in calls if (error := find_error(*call))} == {}


@pytest.mark.parametrize(
    "line",
    [
        "GET nothing/",
        "GET /nothing",
        "DELETE switches/",
        "GET tasks/?colour=",
        """curl $URL/api/v1/crews/support/tasks/ --json '{"mesage": "Hi"}'""",
    ],
)
def test_invalid_call_is_detected(line):
    (call,) = extract_calls(line)
    assert find_error(*call)
