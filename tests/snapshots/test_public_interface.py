"""What clients depend on, without its prose. After an intended change, run `pytest --update-snapshots`."""

import argparse
import re

from django.core.management import load_command_class

from boards.project.cli import list_commands
from crews.api.openapi import build_openapi_schema
from crews.config.schema.crew import build_crew_json_schema
from tests.support.urls import iter_url_patterns

_PROSE_KEYWORDS = ("description", "summary", "title")
_NAME_MAPPINGS = ("properties", "$defs", "schemas")


def remove_prose(value):
    if isinstance(value, list):
        return [remove_prose(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: {name: remove_prose(schema) for name, schema in item.items()}
        if key in _NAME_MAPPINGS
        else remove_prose(item)
        for key, item in value.items()
        if key not in _PROSE_KEYWORDS
    }


def describe_arguments(parser):
    arguments = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            arguments |= {name: describe_arguments(subparser) for name, subparser in action.choices.items()}
        elif action.help != argparse.SUPPRESS:
            name = " ".join(action.option_strings) or f"<{action.metavar or action.dest}>"
            choices = sorted(map(str, action.choices or ()))
            arguments[name] = f"nargs={action.nargs} required={action.required} default={action.default} {choices}"
    return arguments


def test_openapi_document_is_unchanged(assert_snapshot):
    assert_snapshot("openapi", remove_prose(build_openapi_schema()) | {"info": None})


def test_crew_file_schema_is_unchanged(assert_snapshot):
    assert_snapshot("crew_file", remove_prose(build_crew_json_schema()))


def test_commands_keep_their_arguments(assert_snapshot):
    parsers = {name: load_command_class("boards", name).create_parser("crewboard", name) for name in list_commands()}
    assert_snapshot("commands", {name: describe_arguments(parser) for name, parser in parsers.items()})


def test_urls_are_unchanged(assert_snapshot):
    assert_snapshot("urls", sorted({re.sub(r"<(\w+:)?\w+>", r"<\1>", route) for route, _ in iter_url_patterns()}))
