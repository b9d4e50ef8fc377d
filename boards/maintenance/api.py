"""The REST action that erases a requester."""

from dataclasses import asdict
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from boards.maintenance.services import ErasureRequest, erase_requester_data
from crews.api.permissions import CanConfigure
from crews.api.viewsets import ApiViewSet
from crews.common.schemas import ResponseSchema


class ErasedRequester(ResponseSchema):
    cards: int
    """Requests, each with its subtasks, history and attachments."""
    memories: int
    examples: int
    kept: list[UUID]
    """Cards with a write whose outcome is not yet known. Settle it, and erase again."""


class ErasureViewSet(ApiViewSet):
    """Erases a requester's data."""

    schema_tag = "Erasure"
    permission_classes = [CanConfigure]

    @extend_schema(operation_id="erase_requester", request=ErasureRequest, responses={200: ErasedRequester})
    def create(self, request: Request) -> Response:
        """Permanently erase a requester from every crew. Their unfinished cards are cancelled first."""
        body = ErasureRequest.parse_input(request.data)
        return Response(asdict(erase_requester_data(self.actor, body)))
