"""REST actions for a crew's history."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from boards.cards.models.tree import load_board
from boards.reporting.history.export import ExportFormat, build_export_response
from boards.reporting.history.selectors import Cursor, HistoryFilters, HistoryPosition, HistoryQuery
from boards.reporting.history.serializers import FinishedCard, build_history_records
from boards.reporting.metrics.models import TaskMetric
from crews.api.pagination import Page, build_next_url, build_page_response, fill_page
from crews.api.permissions import CanRead
from crews.api.viewsets import CrewScopedViewSet, describe_query
from crews.providers.messages import Json


class HistoryPageQuery(HistoryFilters):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    """The most results on a page."""
    before: Cursor | None = None
    """Where the page starts. `next` sets it."""


class HistoryExportQuery(HistoryFilters):
    format: ExportFormat | None = None
    """CSV unless it says otherwise."""


class HistoryViewSet(CrewScopedViewSet):
    """Lists and exports a crew's finished requests."""

    schema_tag = "Crews"
    permission_classes = [CanRead]

    @extend_schema(
        operation_id="list_history", parameters=[describe_query(HistoryPageQuery)], responses=Page[FinishedCard]
    )
    def list(self, request: Request, **kwargs: Any) -> Response:
        """List finished requests, the latest to finish first.

        In a long history, a filter that few cards meet may give a short or empty page. Follow `next` until it is null.
        """
        query = self.parse_query(HistoryPageQuery)
        board = load_board(self.crew)
        after = HistoryPosition.from_cursor(query.before) if query.before else None
        page = HistoryQuery(board, query).get_page(query.limit, after)

        def load_chunk(entries: Sequence[TaskMetric]) -> Iterator[tuple[TaskMetric, Json]]:
            entries_by_id = {entry.pk: entry for entry in entries}
            for record in build_history_records(entries, board.runtime_config):
                yield (entries_by_id[record.id], record.model_dump(mode="json"))

        results, last_entry = fill_page(page.entries, load_chunk)
        next_start = HistoryPosition(last_entry.at, last_entry.pk) if last_entry else page.next
        return build_page_response(results, build_next_url(request, "before", next_start and next_start.cursor))

    @extend_schema(parameters=[describe_query(HistoryExportQuery)], responses={200: None})
    @action(detail=False, url_path="export")
    def export_history(self, request: Request, **kwargs: Any) -> HttpResponseBase:
        """Download finished requests, streamed as CSV or JSON Lines. Each has the fields of the history's list."""
        query = self.parse_query(HistoryExportQuery)
        return build_export_response(load_board(self.crew), query, query.format or "csv")
