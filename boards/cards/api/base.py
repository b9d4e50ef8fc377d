"""What the viewsets under `tasks/{task}/` share: loading the task, and reading a body that has attachments."""

from contextlib import suppress
from functools import cached_property
from typing import Any
from uuid import UUID

from boards.cards.models.task import Task
from boards.cards.services import get_visible_task
from boards.cards.uploads import Upload, parse_uploads
from crews.api.parsers import FILE_SCHEMA, is_multipart, parse_json_body, parse_multipart
from crews.api.viewsets import ApiViewSet
from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.inputs import Body

_JSON_FORM_FIELDS = ("attributes", "inputs", "stream")


class TaskScopedViewSet(ApiViewSet):
    """A viewset under `tasks/{task}/`."""

    lookup_url_kwarg = "task"
    lookup_value_converter = "uuid"
    is_crew_scoped = True

    @cached_property
    def task(self) -> Task:
        return get_visible_task(self.actor, self.kwargs["task"])

    def get_crew_slug(self) -> str:
        return self.task.crew.slug

    def get_task_id(self) -> UUID:
        return self.task.pk


def build_request_with_attachments(body_class: type[Body], text_field: str = "message") -> dict[str, Any]:
    """Return the `request` of `@extend_schema` for a body that is a `body_class` as JSON, or a form with files."""
    properties = {text_field: {"type": "string"}, "attachments": {"type": "array", "items": FILE_SCHEMA}}
    return {"application/json": body_class, "multipart/form-data": {"type": "object", "properties": properties}}


def read_body_and_attachments(view: ApiViewSet) -> tuple[Any, list[Upload]]:
    """Return the fields and the files of the request body of `view`, which is JSON or a form."""
    if not is_multipart(view.django_request):
        return view.request.data, []
    form, files = parse_multipart(view.django_request)
    # A browser sends each line end of a form as CRLF, and an unused file input as an empty field.
    fields: dict[str, Any] = {name: str(text).replace("\r\n", "\n") for name, text in form.items() if text}
    if "attachments" in fields:
        raise InvalidInputError(FieldError("attachments", "must be a file, with a file name"))
    for name in fields.keys() & _JSON_FORM_FIELDS:
        with suppress(ValueError):  # the value stays text, so validation names the field
            fields[name] = parse_json_body(fields[name])
    return fields, parse_uploads(files)
