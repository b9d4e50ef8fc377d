"""REST actions for approvals."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response

from boards.approvals.choices import ApprovalStatus
from boards.approvals.models import Approval
from boards.cards.api.tasks import get_subtree_task_ids
from boards.cards.serializers import responses
from boards.cards.serializers.requests import Approving, Noted
from boards.cards.serializers.tasks import get_step_redactor, serialize_approval
from boards.cards.services import get_visible_approval, submit_approval_decision
from crews.api.pagination import Page, Paging
from crews.api.permissions import CanOperateOrReadOnly, IsStaff
from crews.api.viewsets import ApiViewSet, describe_query
from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.inputs import Label
from crews.config.models import Crew
from crews.secrets.spans import Mask


class ApprovalFilter(Paging):
    task: UUID | None = None
    """Only those of this card and the cards under it."""
    crew: Label | None = None
    """Only this crew's."""
    status: ApprovalStatus | None = None


def _check_no_masked_values(answer: str, approval: Approval) -> None:
    """Raise `InvalidInputError` if `answer` has a mask that hides a value of the draft.

    The caller could mean either the mask or the value.
    """
    draft = approval.arguments["answer"]
    redacted_draft = get_step_redactor(approval.task).redact_text(draft)
    for mask in Mask:
        if mask in answer and redacted_draft.count(mask) > draft.count(mask):
            message = f"contains the mask {mask}, which hides a value of the draft; write that value or other words"
            raise InvalidInputError(FieldError("answer", message))


class ApprovalViewSet(ApiViewSet):
    """Reads and decides approvals."""

    schema_tag = "Approvals"
    lookup_url_kwarg = "approval"
    lookup_value_converter = "uuid"
    is_crew_scoped = True

    @cached_property
    def approval(self) -> Approval:
        return get_visible_approval(self.actor, self.kwargs["approval"])

    def get_crew_slug(self) -> str:
        return self.approval.task.crew.slug

    def get_task_id(self) -> UUID:
        return self.approval.task_id

    def get_permissions(self) -> Sequence[BasePermission]:
        return [IsStaff() if self.action == "list" else CanOperateOrReadOnly()]

    @extend_schema(
        operation_id="list_approvals", parameters=[describe_query(ApprovalFilter)], responses=Page[responses.Approval]
    )
    def list(self, request: Request) -> Response:
        """List approvals, newest first."""
        query = self.parse_query(ApprovalFilter)
        crew = query.crew and Crew.objects.visible_to(self.actor).get_by_slug(query.crew)
        filters = {
            "task__in": query.task and get_subtree_task_ids(query.task),
            "status": query.status,
            "task__crew": crew,
        }
        given_filters = {name: value for name, value in filters.items() if value}
        approvals = Approval.objects.visible_to(self.actor).filter(**given_filters)
        return self.paginate(
            approvals.select_related("task__crew"),
            query,
            lambda rows: (serialize_approval(row, row.task, self.actor) for row in rows),
        )

    @extend_schema(operation_id="read_approval", responses=responses.Approval)
    def retrieve(self, request: Request, **kwargs: Any) -> Response:
        """Read an approval."""
        return Response(serialize_approval(self.approval, self.approval.task, self.actor))

    @extend_schema(operation_id="approve", request=Approving, responses=responses.Approval)
    @action(detail=True, methods=["post"], url_path="approve")
    def approve_request(self, request: Request, **kwargs: Any) -> Response:
        """Let the tool call go ahead, or send the draft answer."""
        if not self.approval.tool and (answer := Approving.parse_input(request.data).answer):
            _check_no_masked_values(answer, self.approval)
        return self._submit_decision(is_approved=True)

    @extend_schema(operation_id="reject", request=Noted, responses=responses.Approval)
    @action(detail=True, methods=["post"], url_path="reject")
    def reject_request(self, request: Request, **kwargs: Any) -> Response:
        """Refuse the tool call or the draft. The agent reads the note."""
        return self._submit_decision(is_approved=False)

    def _submit_decision(self, is_approved: bool) -> Response:
        submit_approval_decision(self.actor, self.approval, is_approved, self.request.data)
        approval = get_visible_approval(self.actor, self.approval.pk)
        return Response(serialize_approval(approval, approval.task, self.actor))
