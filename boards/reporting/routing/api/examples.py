"""REST actions for the learned router and its examples."""

from typing import Annotated, Any

from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from boards.reporting.routing.services.uploads import ExampleFileParameters, add_uploaded_examples
from crews.api.pagination import NumberedPaging, Page
from crews.api.parsers import FILE_UPLOAD_REQUEST
from crews.api.permissions import CanOperateOrReadOnly, CanRead
from crews.api.viewsets import CrewScopedViewSet, describe_query
from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.inputs import Body, Label, Message
from crews.common.schemas import ResponseSchema
from routing.models import LabelledMessage
from routing.selectors.status import get_router_status
from routing.serializers import LearnedTier
from routing.services import examples
from routing.services.examples import confirm_labels


class Labelling(Body):
    agent: Label | None = None
    """A destination. Without one, the label is "none of these"."""


class NewExample(Labelling):
    text: Message


class NewExamples(Body):
    examples: Annotated[list[NewExample], Field(min_length=1, max_length=1000)]


class ExampleFilter(NumberedPaging):
    q: Label | None = None
    """Words in the text."""
    agent: Label | None = None
    source: Label | None = None
    """`taught`, `corrected`, `confirmed` or `llm`."""


class Example(ResponseSchema):
    id: int
    text: str
    agent: str | None
    source: str
    leave_to_llm: bool
    """Messages like it go to the LLM, which raised its priority or split it."""
    task: str | None
    """The card that it came from."""


class NearExample(Example):
    similarity: float


class Added(ResponseSchema):
    added: int


class UploadedExamples(Added):
    notes: list[str]
    """Which columns were read under another name."""


def serialize_example(example: LabelledMessage) -> Example:
    return {
        "id": example.pk,
        "text": example.redacted_text,
        "agent": example.destination,
        "source": example.source,
        "leave_to_llm": example.leave_to_llm,
        "task": str(example.card) if example.card else None,
    }


class RouterViewSet(CrewScopedViewSet):
    """Reports the state of a crew's learned router."""

    schema_tag = "Routing"
    permission_classes = [CanRead]

    @extend_schema(responses=LearnedTier)
    @action(detail=True, url_path="routing")
    def read_learned_tier(self, request: Request, **kwargs: Any) -> Response:
        """See whether the learned router is answering, and if not, why not."""
        return Response(get_router_status(self.crew).to_json())


class ExampleViewSet(CrewScopedViewSet):
    """Manages the learned router's training examples."""

    schema_tag = "Routing"
    permission_classes = [CanOperateOrReadOnly]
    lookup_url_kwarg = "example"
    lookup_value_converter = "int"

    @extend_schema(operation_id="list_examples", parameters=[describe_query(ExampleFilter)], responses=Page[Example])
    def list(self, request: Request, **kwargs: Any) -> Response:
        """List what the router learns from, newest first."""
        query = self.parse_query(ExampleFilter)
        matches = examples.search_examples(self.crew, self.actor, query.q or "", query.agent or "", query.source or "")
        return self.paginate(matches, query, lambda rows: map(serialize_example, rows))

    @extend_schema(operation_id="add_examples", request=NewExamples, responses={201: Added})
    def create(self, request: Request, **kwargs: Any) -> Response:
        """Teach the router, all or none.

        A text that was taught before is relabelled. A worker refits within seconds.
        """
        body = NewExamples.parse_input(request.data)
        rows = []
        for index, example in enumerate(body.examples):
            try:
                rows.append(examples.validate_labelled_row(self.crew.config, example.model_dump()))
            except InvalidInputError as error:
                raise InvalidInputError(
                    *(FieldError(f"examples[{index}].{item.field}", item.message) for item in error.field_errors)
                ) from None
        new_examples = examples.build_manual_examples(self.crew, self.actor, rows)
        examples.add_examples(self.crew, new_examples)
        return Response(Added(added=len(new_examples)), status=201)

    @extend_schema(operation_id="relabel_example", request=Labelling, responses=Example)
    def update(self, request: Request, example: int, **kwargs: Any) -> Response:
        """Give an example another label, or confirm the one that it has."""
        body = Labelling.parse_input(request.data)
        return Response(serialize_example(examples.relabel_example(self.crew, self.actor, example, body.agent)))

    @extend_schema(operation_id="delete_example")
    def destroy(self, request: Request, example: int, **kwargs: Any) -> Response:
        """Delete an example. The next refit drops it from the router."""
        examples.delete_example(self.crew, self.actor, example)
        return Response(status=204)

    @extend_schema(
        parameters=[describe_query(ExampleFileParameters)],
        request=FILE_UPLOAD_REQUEST,
        responses={201: UploadedExamples},
    )
    @action(detail=False, methods=["post"], url_path="upload", accepts_files=True)
    def upload_examples(self, request: Request, **kwargs: Any) -> Response:
        """Teach the router from a CSV, .xlsx or JSON Lines file, all or none."""
        query = self.parse_query(ExampleFileParameters)
        added_count, notes = add_uploaded_examples(self.crew, self.actor, self.django_request, query)
        return Response(UploadedExamples(added=added_count, notes=notes), status=201)

    @extend_schema(operation_id="keep_examples")
    @action(detail=False, methods=["post"], url_path="vouch")
    def confirm_examples(self, request: Request, **kwargs: Any) -> Response:
        """Say that the examples' labels still hold, after the crew's destinations have changed."""
        confirm_labels(self.crew, self.actor)
        return Response(status=204)
