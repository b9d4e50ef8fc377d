"""REST actions that submit requests."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any
from uuid import UUID

from django.http import HttpResponse, HttpResponseBase, JsonResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from boards.cards.api.base import build_request_with_attachments, read_body_and_attachments
from boards.cards.models.task import Task
from boards.cards.serializers.requests import MAX_SUBMISSION_BATCH_SIZE, Submission
from boards.cards.serializers.responses import Card
from boards.cards.serializers.tasks import get_tasks_in_order, iter_serialized_tasks
from boards.cards.services import prefix_batch_index, submit_tasks
from boards.realtime.change_watcher import change_watcher
from boards.realtime.deferred_response import DeferredResponse
from crews.accounts.actor import Actor
from crews.accounts.services.keys import create_task_token
from crews.api.authentication import reauthenticate_request
from crews.api.idempotency import Idempotency
from crews.api.pagination import fill_page
from crews.api.permissions import CanSubmit
from crews.api.viewsets import CrewScopedViewSet
from crews.common.exact_json import ExactEncoder
from crews.common.exceptions import NotFoundError
from crews.common.idempotency import IDEMPOTENCY_KEY_HEADER
from crews.common.inputs import Body
from crews.common.schemas import ResponseSchema, UuidString
from crews.common.threads import run_in_thread

MAX_WAIT_SECONDS = 600
_PREFER_WAIT_PATTERN = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?(\d{1,9}(?:\.\d+)?)', re.IGNORECASE)
_PREFER_HEADER = OpenApiParameter(
    "Prefer",
    location=OpenApiParameter.HEADER,
    description="`wait=N` holds the reply until the card is done or needs someone, for N seconds, "
    f"up to {MAX_WAIT_SECONDS}.",
)


class Batch(Body):
    tasks: Annotated[list[Submission], Field(min_length=1, max_length=MAX_SUBMISSION_BATCH_SIZE)]
    """Up to 1,000 requests."""


class CardReference(ResponseSchema):
    id: UuidString
    external_id: str | None
    token: str


class SubmittedBatch(ResponseSchema):
    results: list[Card | CardReference]
    """In the order given. Once the cards fill a page's 4 MB, the rest are references."""


def _load_submitted_tasks(actor: Actor, task_ids: Sequence[UUID]) -> Iterator[tuple[UUID, Card]]:
    """Yield the id and the serialized form, with a token, of each task in `task_ids` that still exists."""
    tasks = get_tasks_in_order(task_ids)
    for task, serialized in zip(tasks, iter_serialized_tasks(tasks, actor), strict=True):
        serialized["token"] = create_task_token(task.pk)
        yield task.pk, serialized


def _get_task_references(task_ids: list[UUID]) -> list[CardReference]:
    external_ids = dict(Task.objects.filter(pk__in=task_ids).values_list("pk", "request__external_id"))
    return [
        {"id": str(task_id), "external_id": external_ids[task_id], "token": create_task_token(task_id)}
        for task_id in task_ids
        if task_id in external_ids
    ]


class SubmissionViewSet(CrewScopedViewSet):
    """Creates tasks."""

    schema_tag = "Submitting"
    permission_classes = [CanSubmit]
    idempotency = Idempotency.HANDLED_BY_VIEW

    @extend_schema(
        operation_id="submit_request",
        parameters=[_PREFER_HEADER],
        request=build_request_with_attachments(Submission),
        responses={201: Card},
    )
    def create(self, request: Request, **kwargs: Any) -> HttpResponseBase:
        """Submit a request. Its card is on disk before the reply."""
        payload, uploads = read_body_and_attachments(self)
        key = request.headers.get(IDEMPOTENCY_KEY_HEADER)
        (task_id,) = submit_tasks(self.crew, self.actor, [Submission.parse_input(payload)], key, uploads=uploads)

        def build_response() -> HttpResponse:
            if not (tasks := dict(_load_submitted_tasks(self.actor, [task_id]))):
                raise NotFoundError("The card was made, and has since been erased.")
            headers = {"Location": f"/api/v1/tasks/{task_id}/"}
            return JsonResponse(tasks[task_id], ExactEncoder, status=201, headers=headers)

        if not (preference := _PREFER_WAIT_PATTERN.search(request.headers.get("Prefer", ""))):
            return build_response()

        async def wait_and_build_response() -> HttpResponse:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(float(preference[1]), MAX_WAIT_SECONDS)):
                    await change_watcher.wait_for_task_state(task_id, lambda state: state.is_finished_or_blocked)
            await run_in_thread(reauthenticate_request, request)
            return await run_in_thread(build_response)

        return DeferredResponse(wait_and_build_response)

    @extend_schema(request=Batch, responses={201: SubmittedBatch})
    @action(detail=False, methods=["post"], url_path="batch")
    def submit_batch(self, request: Request, **kwargs: Any) -> Response:
        """Submit several requests, all or none."""
        body = Batch.parse_input(request.data)
        key = request.headers.get(IDEMPOTENCY_KEY_HEADER)
        task_ids = submit_tasks(self.crew, self.actor, body.tasks, key, prefix_batch_index)
        # One chunk is enough, since these tasks together are no larger than the request that was just read.
        tasks, last_id = fill_page(task_ids, partial(_load_submitted_tasks, self.actor), first_chunk_size=len(task_ids))
        remaining_ids = task_ids[task_ids.index(last_id) + 1 :] if last_id else []
        return Response(SubmittedBatch(results=[*tasks, *_get_task_references(remaining_ids)]), status=201)
