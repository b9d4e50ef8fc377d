"""The builder's views of a crew's settings, its lists of entries and its YAML file."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from boards.builder.forms.controls import SubmittedForm
from boards.builder.forms.factory import FormFactory, get_crew_schema
from boards.builder.forms.groups import ControlGroup
from boards.builder.forms.layout import BUILDER_SECTIONS, BuilderSection
from boards.builder.views import layout
from boards.builder.views.save import Proposal, handle_builder_form
from crews.accounts.actor import Actor
from crews.common.exceptions import FieldError, InvalidInputError, NotFoundError
from crews.common.shortcuts import get_posted_fields, get_request_actor
from crews.config.crew_config import CrewConfig
from crews.config.document import Document, build_json_document, dump_yaml, parse_yaml_document
from crews.config.models import Crew, CrewVersion, get_crew_config
from crews.config.selectors import get_latest_version
from crews.config.services.entries import DESTINATION_SECTIONS, get_section_entries
from crews.providers.messages import Json


def get_builder_section(name: str) -> BuilderSection:
    if name not in BUILDER_SECTIONS:
        raise NotFoundError("The builder has no such page.")
    return BUILDER_SECTIONS[name]


def redirect_to_builder(request: HttpRequest, slug: str) -> HttpResponse:
    return redirect(layout.build_section_url(layout.authorize_builder_request(request, slug)[1], "agents"))


def redirect_to_last_edited_crew(request: HttpRequest) -> HttpResponse:
    get_request_actor(request).require_permission("configure")
    crew = Crew.objects.order_by("version").last()
    return redirect(layout.build_section_url(crew, "agents") if crew else "new-crew")


def render_section_page(request: HttpRequest, slug: str, name: str) -> HttpResponse:
    actor, crew = layout.authorize_builder_request(request, slug)
    section_layout = get_builder_section(name)
    if section_layout.noun:
        sources = _list_copyable_agents(actor, crew) if name == "agents" else []
        context = {"section_layout": section_layout, "entries": _list_section_entries(crew, name), "sources": sources}
        return layout.render_builder_page(request, crew, "list", name, **context)

    def build_proposal(base: CrewVersion) -> Proposal:
        submitted = SubmittedForm(request.POST)
        document = build_settings_form(section_layout, base).read_value(submitted, ())
        if submitted.errors:
            raise InvalidInputError(*submitted.errors)
        excerpt = _extract_section_settings(section_layout, document)
        return Proposal(build_json_document(document), excerpt, request.path, submitted.map_error_to_control)

    if request.method == "POST":
        return handle_builder_form(request, crew, build_proposal)
    version = get_latest_version(crew)
    form = build_settings_form(section_layout, version)
    excerpt = _extract_section_settings(section_layout, version.document)
    context = {"section_layout": section_layout, "form": form, "excerpt": excerpt and dump_yaml(excerpt)}
    return layout.render_builder_page(request, crew, "settings", name, **context)


def _get_section_settings(section_layout: BuilderSection) -> list[str]:
    """Return the keys of the settings on the page `section_layout`. The general page has all the unassigned ones."""
    if section_layout.settings:
        return list(section_layout.settings)
    assigned = {"crew", *BUILDER_SECTIONS}.union(*(other.settings for other in BUILDER_SECTIONS.values()))
    return [setting for setting in get_crew_schema()["properties"] if setting not in assigned]


def build_settings_form(section_layout: BuilderSection, version: CrewVersion) -> ControlGroup:
    factory = FormFactory.from_config(get_crew_config(version.pk))
    return factory.build_group(get_crew_schema(), "crew", version.document, _get_section_settings(section_layout))


def _extract_section_settings(section_layout: BuilderSection, document: Json) -> Json:
    return {setting: document[setting] for setting in _get_section_settings(section_layout) if setting in document}


def _list_section_entries(crew: Crew, section: str) -> list[Json]:
    config = crew.config
    return [
        {
            "key": key,
            "url": layout.build_entry_url(crew, section, key),
            "spec": getattr(config.spec, section)[key],
            "name": get_entry_name(config, section, key),
            "is_fallback": section in ("agents", "teams") and key == config.spec.fallback,
        }
        for key in get_section_entries(get_latest_version(crew).document, section)
    ]


def get_entry_name(config: CrewConfig, section: str, key: str) -> str:
    return config.get_display_name(key) if section in DESTINATION_SECTIONS else key


def _list_copyable_agents(actor: Actor, crew: Crew) -> list[tuple[Crew, list[tuple[str, str]]]]:
    others = Crew.objects.visible_to(actor).exclude(pk=crew.pk).order_by("name")
    return [
        (source, list(FormFactory.from_config(source.config).choices_by_kind["agents"].items()))
        for source in (crew, *others)
        if actor.has_permission("read", source.slug)
    ]


def map_error_to_text_field(error: FieldError) -> FieldError:
    return FieldError("text", str(error))


def parse_posted_crew_file(request: HttpRequest) -> Document:
    try:
        return parse_yaml_document(get_posted_fields(request).get("text", "").encode())
    except InvalidInputError as error:
        raise InvalidInputError(*map(map_error_to_text_field, error.field_errors)) from None


def render_crew_file_page(request: HttpRequest, slug: str) -> HttpResponse:
    _, crew = layout.authorize_builder_request(request, slug)

    def build_proposal(base: CrewVersion) -> Proposal:
        return Proposal(parse_posted_crew_file(request), {}, request.path, map_error_to_text_field, may_remove=True)

    if request.method == "POST":
        return handle_builder_form(request, crew, build_proposal)
    text = layout.render_crew_file(request, crew, get_latest_version(crew))
    return layout.render_builder_page(request, crew, "file", "file", text=text)
