"""REST actions for crew files and their versions."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response

from crews.api.pagination import NumberedPaging, Page, build_page_response
from crews.api.permissions import CanConfigureOrReadOnly, CanSee
from crews.api.viewsets import CrewScopedViewSet, describe_query
from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.inputs import Query
from crews.common.schemas import ResponseSchema
from crews.config.document import build_json_document
from crews.config.models import Crew, CrewVersion
from crews.config.schema.crew import CrewSpec
from crews.config.selectors import Version, get_crew_version, get_latest_version, summarize_versions
from crews.config.services.apply import Applied, apply_crew, roll_back_crew
from crews.config.validation.lint import Advice, lint_crew


class ListedCrew(ResponseSchema):
    crew: str
    """Its id."""
    name: str
    paused: bool


class ApplyQuery(Query):
    based_on: Annotated[int, Field(ge=0)] | None = None
    """The version that you read, or 0 for a new crew. Later changes are kept, and one that clashes gives 409."""
    dry_run: bool = False
    """Check the file and reply with the difference. Nothing is changed."""


_CREW_FILE_OR_DIFF = {"anyOf": [{"$ref": f"#/components/schemas/{schema.__name__}"} for schema in (CrewSpec, Applied)]}


def _build_crew_file_response(version: CrewVersion, status: int = 200) -> Response:
    return Response(version.document, status=status, headers={"Crew-Version": str(version.number)})


class CrewViewSet(CrewScopedViewSet):
    """Reads and replaces crew files."""

    schema_tag = "Crews"

    def get_permissions(self) -> Sequence[BasePermission]:
        return [CanSee() if self.action == "list" else CanConfigureOrReadOnly()]

    def get_crew_slug(self) -> str:
        if self.action == "update":  # the crew may not exist yet
            return str(self.kwargs["crew"])
        return super().get_crew_slug()

    @extend_schema(operation_id="list_crews", responses=Page[ListedCrew])
    def list(self, request: Request) -> Response:
        """List the crews on which the key has a role."""
        crews = Crew.objects.visible_to(self.actor).order_by("slug")
        return build_page_response([ListedCrew(crew=crew.slug, name=crew.name, paused=crew.paused) for crew in crews])

    @extend_schema(operation_id="read_crew", responses=CrewSpec)
    def retrieve(self, request: Request, **kwargs: Any) -> Response:
        """Read a crew's file, as its author wrote it. The header `Crew-Version` has its version's number."""
        return _build_crew_file_response(get_latest_version(self.crew))

    @extend_schema(
        operation_id="replace_crew",
        parameters=[describe_query(ApplyQuery)],
        request=CrewSpec,
        responses={200: _CREW_FILE_OR_DIFF, 201: _CREW_FILE_OR_DIFF},
    )
    def update(self, request: Request, crew: str) -> Response:
        """Create or replace a crew, all or nothing.

        File paths, commands and Python imports may be kept or removed, and not added or changed. Only an installation
        admin can change where a secret is sent.
        """
        query = self.parse_query(ApplyQuery)
        if isinstance(request.data, dict) and str(request.data.get("crew", crew)) != crew:
            raise InvalidInputError(FieldError("crew", f"must be “{crew}”, as in the URL"))
        data = {"crew": crew, **request.data} if isinstance(request.data, dict) else request.data
        applied = apply_crew(build_json_document(data), self.actor, dry_run=query.dry_run, based_on=query.based_on)
        if query.dry_run:
            return Response(asdict(applied))
        version = get_crew_version(Crew.objects.get_by_slug(crew), applied.version)
        return _build_crew_file_response(version, 201 if applied.created else 200)

    @extend_schema(responses=Page[Advice])
    @action(detail=True, url_path="advice")
    def list_advice(self, request: Request, **kwargs: Any) -> Response:
        """List what is valid in a crew but likely to disappoint.

        Examples are a missing key, and two agents that sound alike.
        """
        return build_page_response([asdict(advice) for advice in lint_crew(self.crew.config)])


class CrewVersionViewSet(CrewScopedViewSet):
    """Reads a crew's versions, and rolls back to one."""

    schema_tag = "Crews"
    permission_classes = [CanConfigureOrReadOnly]
    lookup_url_kwarg = "number"
    lookup_value_converter = "int"

    @extend_schema(operation_id="list_versions", parameters=[describe_query(NumberedPaging)], responses=Page[Version])
    def list(self, request: Request, **kwargs: Any) -> Response:
        """List a crew's versions, newest first, each with its author and difference."""
        query = self.parse_query(NumberedPaging)
        return self.paginate(self.crew.versions.all(), query, lambda rows: summarize_versions(self.crew, rows))

    @extend_schema(operation_id="read_version", responses=CrewSpec)
    def retrieve(self, request: Request, number: int, **kwargs: Any) -> Response:
        """Read a crew's file as it was in one version."""
        return _build_crew_file_response(get_crew_version(self.crew, number))

    @extend_schema(parameters=[describe_query(ApplyQuery)], responses=Applied)
    @action(detail=True, methods=["post"], url_path="rollback")
    def roll_crew_back(self, request: Request, number: int, **kwargs: Any) -> Response:
        """Save an old version's file as a new version."""
        query = self.parse_query(ApplyQuery)
        return Response(asdict(roll_back_crew(self.crew, number, self.actor, query.based_on, query.dry_run)))
