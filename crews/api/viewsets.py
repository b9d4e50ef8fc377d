"""The base classes of the REST API's viewsets."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any
from uuid import UUID

from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponseBase
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ViewSet

from crews.accounts.actor import ALL_CREWS, Actor
from crews.api.authentication import get_api_actor, get_credential
from crews.api.idempotency import Idempotency, IdempotentRequest
from crews.api.pagination import NewestFirstPagination, RowSerializer, SizeLimitedPagination
from crews.api.parsers import describe_body
from crews.api.permissions import CanConfigure
from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.idempotency import IDEMPOTENCY_KEY_HEADER
from crews.common.inputs import Query
from crews.common.text import is_storable
from crews.config.models import Crew


def describe_query(query_class: type[Query]) -> Any:
    """Return `query_class` for the `parameters` of `@extend_schema`, whose annotation omits Pydantic models."""
    return query_class


class ApiViewSet(ViewSet):
    """A viewset that checks its permissions against one crew, and honours `Idempotency-Key` on each POST.

    An action's docstring is its public documentation. `@action` can override each of the attributes below.
    """

    http_method_names = ["get", "post", "put", "delete"]
    permission_classes: Sequence[type[BasePermission]] = [CanConfigure]  # by default, only an admin
    pagination_class: type[SizeLimitedPagination] = NewestFirstPagination
    idempotency = Idempotency.STORED_RESPONSE
    accepts_files = False  # whether the body may be `multipart/form-data`
    is_crew_scoped = False  # whether `get_crew_slug` names one crew
    schema_tag: str  # the section of the API's reference
    operation_id: str | None = None  # set for each request; see `Idempotency.OPERATION_ID`

    def __init__(self, **kwargs: Any) -> None:
        # `@extend_schema` passes its class here, and DRF would keep each action's last request alive on that class.
        kwargs.pop("schema", None)
        super().__init__(**kwargs)

    @property
    def actor(self) -> Actor:
        return get_api_actor(self.request)

    def get_crew_slug(self) -> str:
        """Return the slug of the crew that owns the URL's object. Raise `NotFoundError` if the caller can't see it."""
        return ALL_CREWS

    def get_task_id(self) -> UUID | None:
        """Return the id of the task that owns the URL's object. Erasing that task deletes the stored responses."""
        return None

    def parse_query[Q: Query](self, query_class: type[Q]) -> Q:
        """Validate the request's query parameters as a `query_class`."""
        for name, values in self.request.query_params.lists():
            if len(values) > 1:
                raise InvalidInputError(FieldError(name, "may be given only once"))
        return query_class.parse_input(self.request.query_params.dict())

    def paginate[M: Model](self, rows: QuerySet[M], query: Query, serialize_rows: RowSerializer[M]) -> Response:
        """Respond with the page of `rows` that the limit and the cursor in `query` select."""
        return self.pagination_class().paginate(self.request, rows, query, serialize_rows)

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Request:
        self.django_request = request  # uploads are read by code that the pages share
        return super().initialize_request(request, *args, **kwargs)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if request.method not in self.allowed_methods:
            return
        for name, value in kwargs.items():
            if isinstance(value, str) and not is_storable(value):
                raise InvalidInputError(FieldError(name, "must not hold a NUL"))
        # This follows the throttle, so that a 403 or a 404 counts towards the rate limit too.
        self.check_object_permissions(request, self.get_crew_slug() if kwargs else ALL_CREWS)
        stores_response = self.idempotency in (Idempotency.STORED_RESPONSE, Idempotency.OPERATION_ID)
        if request.method == "POST" and stores_response and IDEMPOTENCY_KEY_HEADER in request.headers:
            self.post = partial(self._post_once, getattr(self, self.action))

    def _post_once(self, handler: Callable[..., HttpResponseBase], request: Request, **kwargs: Any) -> HttpResponseBase:
        """Call `handler`, unless an earlier request with the same `Idempotency-Key` has stored its response."""
        content = [dict(request.query_params.lists()), describe_body(self.django_request, self.accepts_files)]
        idempotent_request = IdempotentRequest.from_key(
            request.headers[IDEMPOTENCY_KEY_HEADER], get_credential(request) or "", request.path, content
        )
        self.operation_id = idempotent_request.fingerprint

        def run_view() -> HttpResponseBase:
            response = handler(request, **kwargs)
            return self.finalize_response(request, response).render() if isinstance(response, Response) else response

        view_deduplicates = self.idempotency is Idempotency.OPERATION_ID
        return idempotent_request.run_once(run_view, self.get_task_id(), view_deduplicates)


class CrewScopedViewSet(ApiViewSet):
    """A viewset under `crews/{crew}/`."""

    lookup_url_kwarg = "crew"
    is_crew_scoped = True

    @cached_property
    def crew(self) -> Crew:
        return Crew.objects.visible_to(self.actor).get_by_slug(self.kwargs["crew"])

    def get_crew_slug(self) -> str:
        return self.crew.slug
