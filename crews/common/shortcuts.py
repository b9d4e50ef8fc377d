"""Helpers that every page view uses to read its request."""

from typing import Any, cast
from zoneinfo import ZoneInfo

from django.http import HttpRequest
from django.utils.http import urlencode

from crews.accounts.actor import Actor, Permission
from crews.accounts.models import User
from crews.common.inputs import Query
from crews.config.models import Crew


def is_valid_time_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        return False
    return True


def get_request_actor(request: HttpRequest) -> Actor:
    return cast(User, request.user).actor


def get_request_time_zone(request: HttpRequest) -> str | None:
    """Return the time zone in the URL, so that a shared link shows the same days, or else the browser's."""
    browser_zone = request.COOKIES.get("zone", "")
    return request.GET.get("zone") or (browser_zone if is_valid_time_zone(browser_zone) else None)


def get_visible_crew(actor: Actor, slug: str) -> Crew:
    return Crew.objects.visible_to(actor).get_by_slug(slug)


def get_readable_crew(actor: Actor, slug: str) -> Crew:
    crew = get_visible_crew(actor, slug)
    actor.require_permission("read", slug)
    return crew


def get_readable_crew_ids(actor: Actor) -> tuple[int, ...]:
    crews = Crew.objects.visible_to(actor).order_by("pk").values_list("pk", "slug")
    return tuple(pk for pk, slug in crews if actor.has_permission("read", slug))


def get_posted_fields(request: HttpRequest, *excluded_names: str) -> dict[str, str]:
    """Return the form's fields except `excluded_names`, with the browser's CRLF line endings converted to LF."""
    ignored = ("csrfmiddlewaretoken", *excluded_names)
    return {name: str(value).replace("\r\n", "\n") for name, value in request.POST.items() if name not in ignored}


class UrlQuery(Query):
    def build_query_string(self, **changes: Any) -> str:
        """Return the query string of these parameters with `changes` applied. A value of None is omitted."""
        return "?" + urlencode({name: value for name, value in (dict(self) | changes).items() if value is not None})


def get_crew_for_request(request: HttpRequest, slug: str, permission: Permission = "read") -> tuple[Actor, Crew]:
    """Return the request's actor and the crew `slug`, after checking that the actor has `permission` on it."""
    actor = get_request_actor(request)
    crew = get_visible_crew(actor, slug)
    actor.require_permission(permission, slug)
    return actor, crew
