"""Serves a stage's `output_file`, for both the task page and the REST API."""

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from boards.workflows.progress import WorkflowProgress
from crews.common.exceptions import NotFoundError
from crews.secrets.redaction import Redactor


def build_stage_output_response(progress: WorkflowProgress | None, name: str, redactor: Redactor) -> HttpResponse:
    """Return the output file `name` of `progress` as a download, redacted by `redactor`."""
    if not progress or (text := progress.get_output_files().get(name)) is None:
        raise NotFoundError("This card has no such file.")
    disposition = content_disposition_header(True, " ".join(name.split())) or "attachment"
    headers = {"Content-Disposition": disposition}
    return HttpResponse(redactor.redact_text(text), "text/plain; charset=utf-8", headers=headers)
