"""The REST action that previews routing."""

from typing import Any

from django.http import HttpResponse, JsonResponse
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request

from boards.cards.serializers.requests import NonBlankMessage
from boards.cards.serializers.responses import Part, TriedRoute
from boards.realtime.deferred_response import DeferredResponse
from boards.reporting.routing.services.preview import preview_routing
from crews.api.idempotency import Idempotency
from crews.api.permissions import CanOperate
from crews.api.viewsets import CrewScopedViewSet
from crews.common.inputs import Body, Values


class MessageToRoute(Body):
    message: NonBlankMessage
    attributes: Values = Field(default_factory=dict)


class RoutingPreviewViewSet(CrewScopedViewSet):
    """Routes a message without creating a task."""

    schema_tag = "Crews"
    permission_classes = [CanOperate]

    @extend_schema(request=MessageToRoute, responses=TriedRoute)
    @action(detail=True, methods=["post"], url_path="route", idempotency=Idempotency.IGNORED)
    def route_message(self, request: Request, **kwargs: Any) -> HttpResponse:
        """See where a message would go, with no card made. A classifier's call counts against the daily budget."""
        body = MessageToRoute.parse_input(request.data)
        _ = self.crew.config  # the first access runs a query, which must not happen on the event loop

        async def build_response() -> HttpResponse:
            decision = (await preview_routing(self.crew, body.message, body.attributes)).decision
            route = TriedRoute(to=decision.to, by=decision.by, confidence=decision.confidence, reason=decision.reason)
            if decision.subtasks:
                route["to"] = None
                route["subtasks"] = [Part(agent=agent, message=message) for agent, message in decision.subtasks]
            return JsonResponse(route)

        return DeferredResponse(build_response)
