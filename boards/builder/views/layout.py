"""The layout and helpers that every page of the builder shares."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from boards.builder.forms.layout import BUILDER_SECTIONS
from crews.accounts.actor import Actor
from crews.common.shortcuts import get_crew_for_request, get_request_actor
from crews.config.document import dump_yaml
from crews.config.models import Crew, CrewVersion
from crews.config.selectors import get_latest_version
from crews.config.services.entries import get_section_entries
from crews.config.validation.lint import Advice, lint_crew
from crews.providers.names import PROVIDERS


def authorize_builder_request(request: HttpRequest, slug: str) -> tuple[Actor, Crew]:
    """Return the actor and the crew `slug`. A GET needs the permission `read`, and a POST `configure`."""
    return get_crew_for_request(request, slug, "configure" if request.method == "POST" else "read")


def build_section_url(crew: Crew, section: str) -> str:
    return reverse("builder-section", args=[crew.slug, section])


def build_entry_url(crew: Crew, section: str, key: str) -> str:
    return reverse("builder-entry", args=[crew.slug, section], query={"id": key})


def render_crew_file(request: HttpRequest, crew: Crew, version: CrewVersion) -> str:
    """Return `version` as YAML. Only admins get the comments, which may hold commented-out keys and private notes."""
    may_edit = get_request_actor(request).has_permission("configure", crew.slug)
    return dump_yaml(version.document, version.comments_by_path if may_edit else None)


def list_suggested_models() -> list[str]:
    default_models = [f"{name}/{provider.inexpensive_model}" for name, provider in PROVIDERS.items()]
    return list(dict.fromkeys(filter(None, [settings.CREWBOARD_MODEL, *default_models])))


def render_builder_page(
    request: HttpRequest, crew: Crew, template: str, current_section: str, **context: Any
) -> HttpResponse:
    """Render `template` in the builder's layout, with the lint warnings for `current_section`.

    The list of agents is the builder's first page, so it shows every warning.
    """
    version = get_latest_version(crew)
    is_admin = get_request_actor(request).has_permission("configure")
    entry = context.get("key")
    sections = [
        (name, section_layout, len(get_section_entries(version.document, name)) if section_layout.noun else 0)
        for name, section_layout in BUILDER_SECTIONS.items()
    ]
    warnings = [
        (warning, _get_fix_link(crew, warning, is_admin))
        for warning in lint_crew(crew.config)
        if (_get_warning_section(warning) == current_section and entry in (None, warning.entry))
        or (current_section == "agents" and entry is None)
    ]
    layout_context = {
        "crew": crew,
        "version": version,
        "current_section": current_section,
        "sections": sections,
        "warnings": warnings,
        "models": list_suggested_models(),
        "is_just_saved": request.GET.get("saved") == str(version.number),
    }
    return render(request, f"builder/{template}.html", layout_context | context)


def _get_warning_section(warning: Advice) -> str:
    return {"model": "general", "fallback": "rules"}.get(warning.section, warning.section)


def _get_fix_link(crew: Crew, warning: Advice, is_admin: bool) -> tuple[str, str] | None:
    """Return the label and the URL of the page on which to fix `warning`, if the user can open it."""
    match warning.code:
        case "no_key":
            return ("Add a key", reverse("providers")) if is_admin else None
        case "no_secret":
            return ("Set it", reverse("secrets")) if is_admin else None
        case "unconnected_tool":
            return "Set it up", reverse("builder-entry", args=[crew.slug, "tools"], query={"as": warning.entry})
        case "unused_tool":
            return "Open agents", build_section_url(crew, "agents")
    if warning.entry:
        return "Edit", build_entry_url(crew, warning.section, warning.entry)
    return "Choose one", build_section_url(crew, _get_warning_section(warning))
