"""REST actions for workflows and for agents' prompts."""

from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from boards.cards.api.base import TaskScopedViewSet
from boards.cards.models.task import Task
from boards.cards.models.tree import load_board, load_task
from boards.cards.serializers.tasks import get_task_redactor
from boards.workflows.downloads import build_stage_output_response
from boards.workflows.progress import StageState, WorkflowProgress, get_workflow_progress
from crews.agents.prompt import build_prompt_parts
from crews.agents.resolved_agent import resolve_agent
from crews.api.pagination import Page, build_page_response
from crews.api.permissions import CanRead
from crews.api.viewsets import CrewScopedViewSet, describe_query
from crews.common.exceptions import NotFoundError
from crews.common.inputs import Query
from crews.common.schemas import ResponseSchema


class StageShape(ResponseSchema):
    name: str
    state: StageState
    after: list[str]
    cards: list[str]
    """The ids of its cards in this round."""
    sent_back: list[str]
    """The ids of its cards from earlier rounds."""


class FileShape(ResponseSchema):
    name: str
    size: int
    """In bytes."""


class PromptPart(ResponseSchema):
    title: str
    text: str


class OutputFileQuery(Query):
    name: str
    """As the list of files gives it."""


def _load_workflow_progress(task: Task) -> WorkflowProgress | None:
    return get_workflow_progress(load_task(task.pk, task.crew))


def _serialize_stage(progress: WorkflowProgress, name: str) -> StageShape:
    return {
        "name": name,
        "state": progress.get_stage_state(name),
        "after": progress.graph.predecessors[name],
        "cards": [str(task.pk) for task in progress.tasks_by_stage[name]],
        "sent_back": [str(task.pk) for task in progress.rejected_tasks_by_stage[name]],
    }


class WorkflowViewSet(TaskScopedViewSet):
    """Reads the stages and the output files of a workflow's task."""

    schema_tag = "Teamwork"
    permission_classes = [CanRead]

    @extend_schema(responses=Page[StageShape])
    @action(detail=True, url_path="stages")
    def list_stages(self, request: Request, **kwargs: Any) -> Response:
        """Read the status of each stage of a workflow's card, in the file's order. Any other card has none."""
        if not (progress := _load_workflow_progress(self.task)):
            return build_page_response([])
        return build_page_response([_serialize_stage(progress, name) for name in progress.workflow.stages])

    @extend_schema(responses=Page[FileShape])
    @action(detail=True, url_path="files")
    def list_files(self, request: Request, **kwargs: Any) -> Response:
        """List the output files of a card's finished stages."""
        progress = _load_workflow_progress(self.task)
        redactor = get_task_redactor(self.task, self.actor)
        files = progress.get_output_files() if progress else {}
        return build_page_response(
            [FileShape(name=name, size=len(redactor.redact_text(text).encode())) for name, text in files.items()]
        )

    @extend_schema(parameters=[describe_query(OutputFileQuery)], responses={(200, "text/plain"): OpenApiTypes.ANY})
    @action(detail=True, url_path="files/download")
    def download_file(self, request: Request, **kwargs: Any) -> HttpResponse:
        """Download an output file, as UTF-8 text."""
        query = self.parse_query(OutputFileQuery)
        redactor = get_task_redactor(self.task, self.actor)
        return build_stage_output_response(_load_workflow_progress(self.task), query.name, redactor)


class PromptViewSet(CrewScopedViewSet):
    """Reads an agent's system prompt."""

    schema_tag = "Teamwork"
    permission_classes = [CanRead]

    @extend_schema(responses=Page[PromptPart])
    @action(detail=True, url_path="agents/<path:agent>/prompt")
    def read_prompt(self, request: Request, agent: str, **kwargs: Any) -> Response:
        """Read an agent's assembled system prompt, part by part. An input that each card gives stays as `{name}`."""
        config = self.crew.config
        if agent not in config.spec.agents:
            raise NotFoundError(f"The crew {self.crew.name} has no agent “{agent}”.")
        parts = build_prompt_parts(resolve_agent(config, agent, config), config.spec.inputs)
        # The prompt is the crew's own text, so only secrets are redacted.
        redactor = load_board(self.crew).runtime_config.get_redactor(config).keep_personal_data()
        return build_page_response(
            [PromptPart(title=title, text=redactor.redact_text(text)) for title, text in parts.items()]
        )
