"""Chooses replacements for the destinations that a YAML edit or a rollback removes, and reassigns their tasks."""

from dataclasses import dataclass

from django.http import HttpRequest

from boards.builder.services.removal import get_transferable_tasks, transfer_open_tasks
from crews.common.exceptions import ApplicationError
from crews.common.names import PERSON
from crews.common.shortcuts import get_request_actor
from crews.config.models import Crew
from crews.config.selectors import get_latest_version
from crews.config.services.entries import DESTINATION_SECTIONS, get_section_entries
from crews.providers.messages import Json


@dataclass(frozen=True)
class RemovedDestination:
    key: str
    name: str
    open_task_count: int
    replacements: dict[str, str]  # display names by key
    default_replacement: str

    @property
    def choices(self) -> list[tuple[str, str]]:
        return list(self.replacements.items())  # in a template, `.items` could be an agent named "items"

    @property
    def field(self) -> str:
        return f"heir:{self.key}"


def _list_destination_keys(document: Json) -> list[str]:
    return [key for section in DESTINATION_SECTIONS for key in get_section_entries(document, section)]


def find_removed_destinations(crew: Crew, document: Json) -> list[RemovedDestination]:
    """Return the destinations of `crew` that have open tasks and are absent from `document`.

    Tasks are transferred before the save, so a replacement must be in both the current version and `document`.
    """
    config = crew.config
    remaining_keys = set(_list_destination_keys(document))
    replacements = {key: config.get_display_name(key) for key in config.routable_destinations if key in remaining_keys}
    replacements[PERSON] = "A person"
    fallback = document.get("fallback", PERSON)
    default = fallback if fallback in replacements else PERSON
    return [
        RemovedDestination(key, config.get_display_name(key), count, replacements, default)
        for key in _list_destination_keys(get_latest_version(crew).document)
        if key not in remaining_keys and (count := get_transferable_tasks(crew, key).count())
    ]


def has_valid_replacements(request: HttpRequest, removed_destinations: list[RemovedDestination]) -> bool:
    return all(request.POST.get(removed.field) in removed.replacements for removed in removed_destinations)


def reassign_to_replacements(request: HttpRequest, crew: Crew, removed_destinations: list[RemovedDestination]) -> None:
    """Transfer the open tasks of each of `removed_destinations` to the replacement that `request` names for it."""
    if not has_valid_replacements(request, removed_destinations):
        raise ApplicationError(
            "An agent that this removes has been given cards. Reload the page, and choose who takes them."
        )
    for removed in removed_destinations:
        transfer_open_tasks(crew, removed.key, str(request.POST[removed.field]), get_request_actor(request))
