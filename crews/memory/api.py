"""REST actions for requester memory."""

from functools import cached_property, partial
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from crews.api.pagination import Page, Paging
from crews.api.permissions import CanOperateOrReadOnly
from crews.api.viewsets import ApiViewSet, CrewScopedViewSet, describe_query
from crews.common.inputs import Body, Label, Message, Query
from crews.common.schemas import ResponseSchema
from crews.memory.models import Memory
from crews.memory.serializers import ShownMemory, serialize_memories
from crews.memory.services import delete_memory, delete_requester_memories, get_visible_memory, update_memory


class MemoryFilter(Paging):
    requester: Label | None = None
    """Only this requester's."""


class RequesterQuery(Query):
    requester: Label


class Correction(Body):
    text: Message


class Erased(ResponseSchema):
    deleted: int


class CrewMemoryViewSet(CrewScopedViewSet):
    """Lists a crew's memories, and deletes those of one requester."""

    schema_tag = "Memory"
    permission_classes = [CanOperateOrReadOnly]

    @extend_schema(parameters=[describe_query(MemoryFilter)], responses=Page[ShownMemory])
    @action(detail=True, url_path="memories")
    def list_memories(self, request: Request, **kwargs: Any) -> Response:
        """List what a crew remembers, newest first."""
        query = self.parse_query(MemoryFilter)
        memories = Memory.objects.filter_by_requester(self.crew, query.requester)
        return self.paginate(memories, query, partial(serialize_memories, self.crew, actor=self.actor))

    @extend_schema(
        operation_id="forget_requester", parameters=[describe_query(RequesterQuery)], responses={200: Erased}
    )
    @list_memories.mapping.delete
    def delete_memories(self, request: Request, **kwargs: Any) -> Response:
        """Delete all that a crew remembers of one requester. Their cards stay."""
        query = self.parse_query(RequesterQuery)
        return Response(Erased(deleted=delete_requester_memories(self.actor, self.crew, query.requester)))


class MemoryViewSet(ApiViewSet):
    """Reads, corrects and deletes one memory."""

    schema_tag = "Memory"
    permission_classes = [CanOperateOrReadOnly]
    lookup_url_kwarg = "memory"
    lookup_value_converter = "uuid"
    is_crew_scoped = True

    @cached_property
    def memory(self) -> Memory:
        return get_visible_memory(self.actor, self.kwargs["memory"])

    def get_crew_slug(self) -> str:
        return self.memory.crew.slug

    @extend_schema(operation_id="read_memory", responses=ShownMemory)
    def retrieve(self, request: Request, **kwargs: Any) -> Response:
        """Read a memory."""
        return Response(serialize_memories(self.memory.crew, [self.memory], self.actor)[0])

    @extend_schema(operation_id="correct_memory", request=Correction, responses=ShownMemory)
    def update(self, request: Request, **kwargs: Any) -> Response:
        """Correct a memory's text. A mask that you keep, such as `[card number]`, keeps the value behind it."""
        body = Correction.parse_input(request.data)
        update_memory(self.actor, self.memory, body.text)
        return self.retrieve(request)

    @extend_schema(operation_id="forget_memory")
    def destroy(self, request: Request, **kwargs: Any) -> Response:
        """Delete a memory."""
        delete_memory(self.actor, self.memory)
        return Response(status=204)
