"""Runs `crewboard` with a Queries header that counts each request's queries. With no arguments, lists the URLs."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import django
from django.core.handlers.base import BaseHandler
from django.db import connection
from django.urls import get_resolver

from boards.project.cli import main

_get_response = BaseHandler.get_response


def _get_response_with_query_count(handler: BaseHandler, request: Any) -> Any:
    queries = []

    def record_query(execute: Callable[..., Any], query: str, *arguments: Any) -> Any:
        queries.append(query)
        return execute(query, *arguments)

    with connection.execute_wrapper(record_query):
        response = _get_response(handler, request)
    response["Queries"] = len(queries)
    return response


def iterate_routes(patterns: list[Any], prefix: str = "/") -> Iterator[str]:
    for pattern in patterns:
        route = prefix + str(pattern.pattern)
        yield from iterate_routes(pattern.url_patterns, route) if hasattr(pattern, "url_patterns") else [route]


if __name__ == "__main__":
    if sys.argv[1:]:
        BaseHandler.get_response = _get_response_with_query_count  # type: ignore[assignment, method-assign]
        main()
    else:
        os.environ["DJANGO_SETTINGS_MODULE"] = "boards.project.settings"
        django.setup()
        print(*iterate_routes(get_resolver().url_patterns), sep="\n")
