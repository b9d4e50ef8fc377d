"""REST actions for the commands in `TASK_COMMANDS`."""

from collections.abc import Sequence
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from boards.cards.api.base import TaskScopedViewSet, build_request_with_attachments, read_body_and_attachments
from boards.cards.serializers import requests
from boards.cards.serializers.responses import Card
from boards.cards.serializers.tasks import serialize_tasks
from boards.cards.services import execute_task_command, get_visible_task
from boards.cards.uploads import Upload
from crews.api.idempotency import Idempotency
from crews.api.permissions import CanOperate, IsRequesterOrOperator


def respond_to_command(view: TaskScopedViewSet, name: str, payload: Any, uploads: Sequence[Upload] = ()) -> Response:
    """Execute the command `name` on the task of `view`, and respond with the task's new state."""
    execute_task_command(view.actor, view.task, name, payload, uploads, view.operation_id)
    return Response(serialize_tasks([get_visible_task(view.actor, view.task.pk)], view.actor)[0])


class TaskCommandViewSet(TaskScopedViewSet):
    """Has the commands that are in neither `ConversationViewSet` nor `DeskViewSet`."""

    schema_tag = "Cards"
    permission_classes = [CanOperate]
    idempotency = Idempotency.OPERATION_ID

    @extend_schema(operation_id="take_card", request=requests.Taking, responses=Card)
    @action(detail=True, methods=["post"], url_path="take")
    def take_task(self, request: Request, **kwargs: Any) -> Response:
        """Give the card to the caller. Its agent stops at once. If somebody else holds it, this needs `force`."""
        return respond_to_command(self, "take", request.data)

    @extend_schema(operation_id="assign_card", request=requests.Assignment, responses=Card)
    @action(detail=True, methods=["post"], url_path="assign")
    def assign_holder(self, request: Request, **kwargs: Any) -> Response:
        """Give the card to a person, or return it to its team. Its agent stops at once."""
        return respond_to_command(self, "assign", request.data)

    @extend_schema(operation_id="reassign_card", request=requests.Reassignment, responses=Card)
    @action(detail=True, methods=["post"], url_path="reassign")
    def reassign_task(self, request: Request, **kwargs: Any) -> Response:
        """Send the card to another destination."""
        return respond_to_command(self, "reassign", request.data)

    @extend_schema(
        operation_id="resolve_card",
        request=build_request_with_attachments(requests.Resolution, "answer"),
        responses=Card,
    )
    @action(detail=True, methods=["post"], url_path="resolve", accepts_files=True)
    def resolve_task(self, request: Request, **kwargs: Any) -> Response:
        """Answer the card yourself. If somebody else holds it, take it over first."""
        return respond_to_command(self, "resolve", *read_body_and_attachments(self))

    @extend_schema(operation_id="cancel_card", request=requests.Nothing, responses=Card)
    @action(detail=True, methods=["post"], url_path="cancel", permission_classes=[IsRequesterOrOperator])
    def cancel_task(self, request: Request, **kwargs: Any) -> Response:
        """Cancel the card. A write in flight is left to finish. A card's token can't do this."""
        return respond_to_command(self, "cancel", request.data)

    @extend_schema(operation_id="retry_card", request=requests.Retry, responses=Card)
    @action(detail=True, methods=["post"], url_path="retry")
    def retry_task(self, request: Request, **kwargs: Any) -> Response:
        """Give the card back to its agent, who goes on from the last finished step."""
        return respond_to_command(self, "retry", request.data)

    @extend_schema(operation_id="reopen_card", request=requests.Noted, responses=Card)
    @action(detail=True, methods=["post"], url_path="reopen")
    def reopen_task(self, request: Request, **kwargs: Any) -> Response:
        """Open a finished card again. A resolution is recorded as wrong."""
        return respond_to_command(self, "reopen", request.data)

    @extend_schema(operation_id="reverse_card", request=requests.Noted, responses=Card)
    @action(detail=True, methods=["post"], url_path="reverse")
    def reverse_resolution(self, request: Request, **kwargs: Any) -> Response:
        """Record that the resolution was wrong, and leave the card resolved."""
        return respond_to_command(self, "reverse", request.data)

    @extend_schema(operation_id="prioritise_card", request=requests.Prioritisation, responses=Card)
    @action(detail=True, methods=["post"], url_path="prioritise")
    def prioritize_task(self, request: Request, **kwargs: Any) -> Response:
        """Change the card's priority, and with it the deadline."""
        return respond_to_command(self, "prioritise", request.data)

    @extend_schema(
        operation_id="note_card", request=build_request_with_attachments(requests.NewNote, "note"), responses=Card
    )
    @action(detail=True, methods=["post"], url_path="note", accepts_files=True)
    def add_note(self, request: Request, **kwargs: Any) -> Response:
        """Add a note for colleagues. Neither the requester nor any agent sees it."""
        return respond_to_command(self, "note", *read_body_and_attachments(self))

    @extend_schema(operation_id="feedback_card", request=requests.Feedback, responses=Card)
    @action(detail=True, methods=["post"], url_path="feedback", permission_classes=[IsRequesterOrOperator])
    def rate_task(self, request: Request, **kwargs: Any) -> Response:
        """Rate a resolved card."""
        return respond_to_command(self, "feedback", request.data)
