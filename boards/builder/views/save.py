"""Handles a posted builder form: previews, reviews or saves the crew file that it proposes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from pydantic import Field

from boards.builder.views.replacements import (
    RemovedDestination,
    find_removed_destinations,
    has_valid_replacements,
    reassign_to_replacements,
)
from boards.evaluations.replay.services import Scope, replay_tasks
from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.inputs import Query
from crews.common.shortcuts import get_request_actor
from crews.config.diff import diff_documents
from crews.config.document import Document, build_json_document, dump_yaml
from crews.config.models import Crew, CrewVersion
from crews.config.selectors import get_crew_version, get_latest_version
from crews.config.services.apply import Applied, apply_crew
from crews.config.services.merge import merge_documents
from crews.providers.messages import Json

REVIEW_REPLAY_TASK_COUNT = 500  # the newest tasks


class SaveOptions(Query):
    """The fields that every builder form posts besides its settings."""

    based_on: Annotated[int, Field(ge=1)]
    overruling: int | None = None
    intent: Literal["preview", "review", "save"] = "save"

    @classmethod
    def from_request(cls, request: HttpRequest) -> SaveOptions:
        return cls.parse_input({name: request.POST.get(name) for name in cls.model_fields})


@dataclass(frozen=True)
class Proposal:
    """The complete crew file that would result from a posted form."""

    document: Document
    excerpt: Json  # the part of `document` that the form edits
    success_url: str  # the page to show once it is saved
    map_error: Callable[[FieldError], FieldError]  # from a key path to the name of a control
    may_remove: bool = False  # whether `document` can omit an existing destination


def handle_builder_form(
    request: HttpRequest, crew: Crew, build_proposal: Callable[[CrewVersion], Proposal]
) -> HttpResponse:
    """Preview, review or save the posted form, according to its `intent`.

    `build_proposal` receives the version that the form was rendered from, which may no longer be the latest.
    """
    actor = get_request_actor(request)
    options = SaveOptions.from_request(request)
    base = get_crew_version(crew, options.based_on)
    proposal = build_proposal(base)
    if options.intent == "preview":
        return _render_preview(crew, base, proposal)
    apply = partial(apply_crew, proposal.document, actor, based_on=base.number, overruling=options.overruling)
    try:
        if isinstance(data := proposal.document.data, dict) and str(data.get("crew")) != crew.slug:
            raise InvalidInputError(proposal.document.build_field_error(("crew",), f"must stay “{crew.slug}”"))
        if options.intent == "review" or proposal.may_remove:
            applied = apply(dry_run=True)
            merged, _ = merge_documents(base.document, proposal.document.data, get_latest_version(crew).document)
            removed_destinations = find_removed_destinations(crew, merged)
            if options.intent == "review" or not has_valid_replacements(request, removed_destinations):
                return _render_review(request, crew, merged, applied, removed_destinations)
            reassign_to_replacements(request, crew, removed_destinations)
        return redirect_after_save(apply(), proposal.success_url)
    except InvalidInputError as error:
        raise InvalidInputError(*map(proposal.map_error, error.field_errors)) from None


def redirect_after_save(applied: Applied, success_url: str) -> HttpResponse:
    separator = "&" if "?" in success_url else "?"
    return redirect(f"{success_url}{separator}saved={applied.version if applied.changes else 0}")


def _render_review(
    request: HttpRequest, crew: Crew, merged: Json, applied: Applied, removed_destinations: list[RemovedDestination]
) -> HttpResponse:
    """Render the changes and warnings in `applied`, and a replay of `merged` that calls no model."""
    context: dict[str, Any] = {"crew": crew, "applied": applied, "removed_destinations": removed_destinations}
    if applied.changes:
        scope = Scope(cards=REVIEW_REPLAY_TASK_COUNT, sample=0)
        context["replay"] = replay_tasks(crew, get_request_actor(request), build_json_document(merged), scope)
    return render(request, "builder/review.html", context)


def _render_preview(crew: Crew, base: CrewVersion, proposal: Proposal) -> HttpResponse:
    """Render the YAML excerpt of `proposal`, and what others have saved since `base`.

    It is requested on every edit, so it validates nothing and contacts no tool's server.
    """
    document = proposal.document.data
    latest = get_latest_version(crew)
    context: dict[str, Any] = {"excerpt": dump_yaml(proposal.excerpt) if proposal.excerpt else ""}
    if latest.number != base.number and isinstance(document, dict):
        _, conflicts = merge_documents(base.document, document, latest.document)
        context |= {"latest": latest, "conflicts": conflicts, "changes": diff_documents(base.document, latest.document)}
    return HttpResponse(render_to_string("builder/preview.html", context))
