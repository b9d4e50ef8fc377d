"""REST actions for the labelling queue, and for labelling a routed task."""

from functools import cached_property
from typing import Annotated, Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from boards.reporting.routing.api.examples import Example, Labelling, NearExample, serialize_example
from boards.reporting.routing.jobs import learn_from_changed_tasks
from boards.reporting.routing.routing_history import RoutingHistory
from boards.reporting.routing.services import labels
from crews.api.pagination import Page, build_page_response
from crews.api.permissions import CanOperateOrReadOnly, CanRead
from crews.api.viewsets import ApiViewSet, CrewScopedViewSet, describe_query
from crews.common.inputs import Query
from crews.common.schemas import ResponseSchema
from routing.services.prediction import load_nearest_examples


class LabelQueueQuery(Query):
    limit: Annotated[int, Field(ge=1, le=100)] = 20


class DoubtfulCard(ResponseSchema):
    task: str
    went_to: str
    """Where the router sent it."""


class LabelQueueViewSet(CrewScopedViewSet):
    """Lists the tasks that most need a label."""

    schema_tag = "Routing"
    permission_classes = [CanRead]

    @extend_schema(
        operation_id="list_cards_to_label", parameters=[describe_query(LabelQueueQuery)], responses=Page[DoubtfulCard]
    )
    @action(detail=True, url_path="label-queue")
    def list_tasks_to_label(self, request: Request, **kwargs: Any) -> Response:
        """List the recent cards that the router was least sure of. Label or skip them to see the next."""
        query = self.parse_query(LabelQueueQuery)
        learn_from_changed_tasks(self.crew.pk)
        histories = labels.list_least_certain_routings(self.crew, self.actor, query.limit)
        return build_page_response(
            [DoubtfulCard(task=str(history.task.pk), went_to=history.initial_route[1]) for history in histories]
        )


class TaskLabelViewSet(ApiViewSet):
    """Labels a routed task, and lists the examples nearest to it."""

    schema_tag = "Routing"
    permission_classes = [CanOperateOrReadOnly]
    lookup_url_kwarg = "card"
    lookup_value_converter = "uuid"
    is_crew_scoped = True

    @cached_property
    def routing_history(self) -> RoutingHistory:
        return labels.get_routing_history(self.actor, self.kwargs["card"])

    def get_crew_slug(self) -> str:
        return self.routing_history.task.crew.slug

    def get_task_id(self) -> UUID:
        return self.routing_history.task.pk

    @extend_schema(operation_id="label_routed_card", request=Labelling, responses=Example)
    @action(detail=True, methods=["post"], url_path="label")
    def label_routed_task(self, request: Request, **kwargs: Any) -> Response:
        """Say where a card belonged, without moving it."""
        body = Labelling.parse_input(request.data)
        return Response(serialize_example(labels.label_task(self.actor, self.routing_history, body.agent)))

    @extend_schema(responses=Page[NearExample])
    @action(detail=True, url_path="nearest")
    def list_nearest_examples(self, request: Request, **kwargs: Any) -> Response:
        """List the examples that were most like the card when it was routed."""
        nearest = load_nearest_examples(self.routing_history.task.crew, self.routing_history.prediction.nearest)
        return build_page_response(
            [NearExample(**serialize_example(example), similarity=similarity) for example, similarity in nearest]
        )

    @action(detail=True, methods=["post"], url_path="label/skip")
    def skip_labelling(self, request: Request, **kwargs: Any) -> Response:
        """Take a card out of the labelling queue, teaching nothing."""
        labels.skip_task_labelling(self.actor, self.routing_history)
        return Response(status=204)
