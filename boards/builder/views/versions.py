"""The views that list a crew's versions, show one, and roll back to it."""

from typing import Annotated, Any

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_POST
from pydantic import Field

from boards.builder.views.layout import authorize_builder_request, render_builder_page, render_crew_file
from boards.builder.views.replacements import find_removed_destinations, reassign_to_replacements
from boards.builder.views.save import SaveOptions, redirect_after_save
from crews.common.inputs import Query
from crews.config.diff import diff_documents
from crews.config.document import format_key_path
from crews.config.models import get_crew_config
from crews.config.selectors import get_crew_version, get_latest_version, summarize_versions
from crews.config.services.apply import roll_back_crew
from crews.config.services.merge import merge_documents
from crews.config.services.privileges import find_new_code_references

VERSIONS_PAGE_SIZE = 20


class VersionListQuery(Query):
    before: Annotated[int, Field(ge=1)] | None = None


def render_versions_page(request: HttpRequest, slug: str) -> HttpResponse:
    _, crew = authorize_builder_request(request, slug)
    query = VersionListQuery.parse_input({"before": request.GET.get("before")})
    before = query.before or get_latest_version(crew).number + 1
    versions = list(crew.versions.filter(number__lt=before).order_by("-number")[:VERSIONS_PAGE_SIZE])
    summaries = summarize_versions(crew, versions)
    return render_builder_page(request, crew, "versions", "versions", summaries=summaries)


def render_version_page(request: HttpRequest, slug: str, number: int) -> HttpResponse:
    _, crew = authorize_builder_request(request, slug)
    version = get_crew_version(crew, number)
    context: dict[str, Any] = {
        "version_summary": summarize_versions(crew, [version])[0],
        "text": render_crew_file(request, crew, version),
    }
    context["rollback_changes"] = diff_documents(get_latest_version(crew).document, version.document)
    code_paths = find_new_code_references(get_crew_config(version.pk).spec, crew.config.spec)
    context["needs_apply"] = [format_key_path(path) for path in code_paths]
    context["removed_destinations"] = find_removed_destinations(crew, version.document)
    return render_builder_page(request, crew, "version", "versions", **context)


@require_POST
def roll_back_version_view(request: HttpRequest, slug: str, number: int) -> HttpResponse:
    actor, crew = authorize_builder_request(request, slug)
    based_on = SaveOptions.from_request(request).based_on
    roll_back_crew(crew, number, actor, based_on, dry_run=True)  # so that an invalid rollback moves no task
    merged, _ = merge_documents(
        get_crew_version(crew, based_on).document,
        get_crew_version(crew, number).document,
        get_latest_version(crew).document,
    )
    reassign_to_replacements(request, crew, find_removed_destinations(crew, merged))
    return redirect_after_save(roll_back_crew(crew, number, actor, based_on), reverse("builder-versions", args=[slug]))
