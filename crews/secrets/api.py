"""REST actions for secrets."""

from datetime import datetime

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from crews.api.pagination import Page, build_page_response
from crews.api.viewsets import ApiViewSet
from crews.common.inputs import Body, Message
from crews.common.schemas import ResponseSchema
from crews.secrets.models import Secret
from crews.secrets.services import set_secret


class SecretValue(Body):
    value: Message


class ListedSecret(ResponseSchema):
    name: str
    updated_at: datetime


class SecretViewSet(ApiViewSet):
    """Lists, stores and deletes secrets."""

    schema_tag = "Controls"
    lookup_url_kwarg = "name"

    @extend_schema(operation_id="list_secrets", responses=Page[ListedSecret])
    def list(self, request: Request) -> Response:
        """List the secrets' names. No call returns a value."""
        rows = Secret.objects.order_by("name").values_list("name", "updated_at")
        return build_page_response([ListedSecret(name=name, updated_at=updated_at) for name, updated_at in rows])

    @extend_schema(operation_id="store_secret", request=SecretValue)
    def update(self, request: Request, name: str) -> Response:
        """Store a secret, which tools read as `${NAME}`."""
        body = SecretValue.parse_input(request.data)
        set_secret(self.actor, name, body.value)
        return Response(status=204)

    @extend_schema(operation_id="delete_secret")
    def destroy(self, request: Request, name: str) -> Response:
        """Delete a secret."""
        set_secret(self.actor, name, None)
        return Response(status=204)
