"""JSON rendering and content negotiation for the REST API."""

from typing import Any

from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request

from crews.common.exact_json import ExactEncoder


class ExactJsonRenderer(JSONRenderer):
    """Writes each decimal with the digits that it was received with."""

    encoder_class = ExactEncoder
    compact = False
    ensure_ascii = True
    strict = False


class IgnoreAcceptNegotiation(BaseContentNegotiation):
    """Never responds with 406, since streams and downloads set their own media type."""

    def select_parser(self, request: Request, parsers: Any) -> Any:
        media_type = request.content_type.partition(";")[0].strip().lower()
        return next((parser for parser in parsers if parser.media_type == media_type), None)

    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type
