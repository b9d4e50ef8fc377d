"""Pagination of lists. The cursor is an id, so rows that are inserted between two requests shift no page.

A page is bounded in bytes as well as in results. Its rows are loaded in chunks, so that little is read beyond its end.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any
from uuid import UUID

from django.db.models import Model, QuerySet
from drf_spectacular.utils import extend_schema_serializer
from pydantic import Field
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from crews.common.exact_json import ExactEncoder
from crews.common.inputs import Query
from crews.common.schemas import ResponseModel

MAX_PAGE_BYTES = 4 * 2**20
_FIRST_CHUNK_SIZE = 8
_MAX_CHUNK_SIZE = 64

type RowSerializer[M] = Callable[[list[M]], Iterable[Any]]  # returns one result for each row, in order


@extend_schema_serializer(many=False)  # otherwise a `list` action is described as an array of pages
class Page[T](ResponseModel):
    results: list[T]
    next: str | None
    """The URL of the next page."""


class Paging(Query):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    """The most results on a page."""
    before: UUID | None = None
    """Only those older than this id. `next` sets it."""


class NumberedPaging(Paging):
    """The query of a list whose ids are integers."""

    before: Annotated[int, Field(ge=0, lt=2**63)] | None = None  # type: ignore[assignment]
    """Only those older than this id. `next` sets it."""


class SequencePaging(Query):
    """The query of a list that is ordered oldest first."""

    limit: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The most results on a page. By default, as many as fit."""
    after: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Only those after this id. `next` sets it."""


class UuidSequencePaging(SequencePaging):
    after: UUID | None = None  # type: ignore[assignment]
    """Only those after this id. `next` sets it."""


def fill_page[Key](
    keys: Sequence[Key],
    load_chunk: Callable[[Sequence[Key]], Iterable[tuple[Key, Any]]],
    first_chunk_size: int = _FIRST_CHUNK_SIZE,
) -> tuple[list[Any], Key | None]:
    """Return the results of as many `keys` as fit in `MAX_PAGE_BYTES`, and the last of those keys if any remain.

    `load_chunk` yields each key of a chunk with its result, in order, and may skip keys. It should compute results
    lazily. A page has at least one result, however large.
    """
    results: list[Any] = []
    byte_count = start = 0
    chunk_size = first_chunk_size
    last_key = None
    while chunk := keys[start : start + chunk_size]:
        for key, result in load_chunk(chunk):
            byte_count += len(json.dumps(result, cls=ExactEncoder)) + len(", ")
            if results and byte_count > MAX_PAGE_BYTES:
                return results, last_key
            results.append(result)
            last_key = key
        start += len(chunk)
        expected_count = (MAX_PAGE_BYTES - byte_count) * len(results) // byte_count if results else _MAX_CHUNK_SIZE
        chunk_size = min(max(expected_count, 0) + 1, 4 * chunk_size, _MAX_CHUNK_SIZE)
    return results, None


def build_next_url(request: Request, cursor_name: str, cursor: object) -> str | None:
    """Return the URL of `request` with the parameter `cursor_name` set to `cursor`, or None if `cursor` is None."""
    return None if cursor is None else replace_query_param(request.build_absolute_uri(), cursor_name, str(cursor))


def build_page_response(results: list[Any], next_url: str | None = None) -> Response:
    return Response(dict(Page.model_construct(results=results, next=next_url)))


class SizeLimitedPagination(BasePagination):
    """Keyset pagination over the unique column in `ordering`.

    `paginate` replaces DRF's two steps, since only the serialized rows show where a page reaches `MAX_PAGE_BYTES`.
    """

    ordering: str
    cursor_query_param: str

    def paginate[M: Model](
        self, request: Request, rows: QuerySet[M], query: Any, serialize_rows: RowSerializer[M]
    ) -> Response:
        """Respond with the page of `rows` that the limit and the cursor in the validated `query` select."""
        key_field = self.ordering.removeprefix("-")
        rows = rows.order_by(self.ordering)
        if (cursor := getattr(query, self.cursor_query_param)) is not None:
            lookup = "lt" if self.ordering.startswith("-") else "gt"
            rows = rows.filter(**{f"{key_field}__{lookup}": cursor})

        def load_chunk(chunk: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
            chunk_rows = list(rows.filter(**{f"{key_field}__in": chunk}))
            return zip((getattr(row, key_field) for row in chunk_rows), serialize_rows(chunk_rows), strict=True)

        limit = query.limit
        keys = list(rows.values_list(key_field, flat=True)[: limit and limit + 1])
        results, next_cursor = fill_page(keys[:limit], load_chunk)
        if next_cursor is None and limit and len(keys) > limit:
            next_cursor = keys[limit - 1]
        return build_page_response(results, build_next_url(request, self.cursor_query_param, next_cursor))


class NewestFirstPagination(SizeLimitedPagination):
    ordering = "-pk"
    cursor_query_param = "before"


class OldestFirstPagination(SizeLimitedPagination):
    ordering = "pk"
    cursor_query_param = "after"


class SequenceNumberPagination(OldestFirstPagination):
    ordering = "seq"
