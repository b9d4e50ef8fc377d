"""The views that create a crew: from scratch, from an example, or from an upload."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_POST

from boards.builder.forms.controls import SubmittedForm
from boards.builder.forms.factory import FormFactory, get_crew_schema
from boards.builder.forms.groups import ControlGroup
from boards.builder.forms.upload import CrewUploadForm
from boards.builder.views.entries import get_entry_schema
from boards.builder.views.layout import list_suggested_models
from boards.builder.views.save import redirect_after_save
from boards.builder.views.sections import map_error_to_text_field, parse_posted_crew_file
from crews.common.exceptions import FieldError, InvalidInputError, NotFoundError
from crews.common.names import PERSON, normalize_name
from crews.common.shortcuts import get_request_actor
from crews.config.diff import ABSENT
from crews.config.document import Document, build_json_document, dump_yaml, parse_yaml_document
from crews.config.models import Crew
from crews.config.services.apply import apply_crew
from crews.config.services.entries import generate_entry_id
from crews.importer.report import HEADINGS
from crews.providers.messages import Json
from crews.providers.names import find_model_with_key
from crews.secrets.services import read_secrets


@dataclass(frozen=True)
class ExampleCrew:
    description: str
    directory: Path
    document: Json


def _extract_leading_comment(text: str) -> str:
    lines = takewhile(lambda line: line.startswith("#"), text.splitlines())
    return " ".join(line.lstrip("# ") for line in lines).replace("`", "")


@cache
def _load_example_crews() -> dict[str, ExampleCrew]:
    files = {path.parent: path.read_bytes() for path in sorted(settings.ASSETS.glob("examples/*/crew.yaml"))}
    return {
        directory.name: ExampleCrew(
            _extract_leading_comment(content.decode()), directory, parse_yaml_document(content).data
        )
        for directory, content in files.items()
    }


def _build_basics_form(name: Any, model: Any) -> ControlGroup:
    model = model or settings.CREWBOARD_MODEL or find_model_with_key(read_secrets()) or list_suggested_models()[0]
    values = {"name": str(name), "model": str(model)}
    return FormFactory({}).build_group(get_crew_schema(), "crew", values, ("name", "model"))


def _build_first_agent_form() -> ControlGroup:
    return FormFactory({}).build_group(get_entry_schema("agents"), "entry", ABSENT, ("name", "handles"))


def _generate_unique_slug(name: str) -> str:
    return generate_entry_id(name, list(Crew.objects.values_list("slug", flat=True)), "-")


def _read_required_name(submitted: SubmittedForm, field: str) -> str:
    if not normalize_name(name := submitted.get_text(field) or ""):
        submitted.errors.append(FieldError(field, "is required"))
    return name


def _render_new_crew_page(request: HttpRequest) -> HttpResponse:
    context = {
        "basic_fields": _build_basics_form("", None),
        "agent": _build_first_agent_form(),
        "examples": _load_example_crews(),
        "models": list_suggested_models(),
    }
    return render(request, "builder/new.html", context)


def _create_crew(
    request: HttpRequest,
    document: Document,
    submitted: SubmittedForm,
    map_error: Callable[[FieldError], FieldError],
    directory: Path | None = None,
) -> HttpResponse:
    """Save `document` as a new crew. `map_error` assigns each validation error to a control of the form."""
    if submitted.errors:
        raise InvalidInputError(*submitted.errors)
    try:
        applied = apply_crew(document, get_request_actor(request), directory, based_on=0)
    except InvalidInputError as error:
        raise InvalidInputError(*map(map_error, error.field_errors)) from None
    return redirect_after_save(applied, reverse("builder-section", args=[applied.crew, "agents"]))


def create_crew_view(request: HttpRequest) -> HttpResponse:
    get_request_actor(request).require_permission("configure")
    if request.method != "POST":
        return _render_new_crew_page(request)
    submitted = SubmittedForm(request.POST)
    slug = _generate_unique_slug(_read_required_name(submitted, "crew.name"))
    key = generate_entry_id(_read_required_name(submitted, "entry.name"), [PERSON])
    agent = _build_first_agent_form().read_value(submitted, ("agents", key))
    document = {"crew": slug, **_read_basics(submitted), "agents": {key: {} if agent is ABSENT else agent}}
    return _create_crew(request, build_json_document(document), submitted, submitted.map_error_to_control)


def _read_basics(submitted: SubmittedForm) -> Json:
    basics = FormFactory({}).build_group(get_crew_schema(), "crew", ABSENT, ("name", "model")).read_value(submitted, ())
    return {} if basics is ABSENT else basics


def _render_draft_page(request: HttpRequest, document: Json, **context: Any) -> HttpResponse:
    basics = _build_basics_form(document.get("name") or document["crew"], document.get("model"))
    return render(request, "builder/draft.html", context | {"basic_fields": basics, "models": list_suggested_models()})


def create_crew_from_example_view(request: HttpRequest, name: str) -> HttpResponse:
    """Create a crew from the example `name`.

    Only its name and model are editable, since a file that is applied with a directory may refer to documents and code.
    """
    get_request_actor(request).require_permission("configure")
    if not (example := _load_example_crews().get(name)):
        raise NotFoundError(f"There is no example “{name}”.")
    if request.method != "POST":
        return _render_draft_page(request, example.document, example=example, text=dump_yaml(example.document))
    submitted = SubmittedForm(request.POST)
    document = {"crew": _generate_unique_slug(_read_required_name(submitted, "crew.name")), **_read_basics(submitted)}
    document = document | deepcopy(example.document) | document  # the posted settings come first, and win
    return _create_crew(
        request, build_json_document(document), submitted, submitted.map_error_to_control, example.directory
    )


@require_POST
def upload_crew_view(request: HttpRequest) -> HttpResponse:
    """Render the uploaded crew file or CrewAI project as an unsaved draft."""
    get_request_actor(request).require_permission("configure")
    upload, notes = CrewUploadForm(request.POST, request.FILES).parse_payload()["files"]
    other_settings = {key: value for key, value in upload.data.items() if key not in ("name", "model")}
    notes_by_heading = [
        (heading, [note for note in notes if note.level == level]) for level, heading in HEADINGS.items()
    ]
    text = dump_yaml(other_settings | {"crew": _generate_unique_slug(str(other_settings["crew"]))}, upload.comments)
    return _render_draft_page(request, upload.data, text=text, notes=notes_by_heading)


@require_POST
def create_crew_from_draft_view(request: HttpRequest) -> HttpResponse:
    get_request_actor(request).require_permission("configure")
    submitted = SubmittedForm(request.POST)
    document = parse_posted_crew_file(request)
    if isinstance(document.data, dict):
        basics = build_json_document(_read_basics(submitted)).data
        document.data = {"crew": None, **basics} | document.data | basics

    def map_error(error: FieldError) -> FieldError:
        is_control = error.field in submitted.control_names
        return submitted.map_error_to_control(error) if is_control else map_error_to_text_field(error)

    return _create_crew(request, document, submitted, map_error)
