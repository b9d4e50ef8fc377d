"""Queries on users and API keys."""

from collections.abc import Collection
from functools import cached_property

from crews.accounts.actor import Actor
from crews.accounts.models import ApiKey, User

_KEY_ID_PREFIX = "key:"


def get_isolated_key_names(sources: Collection[str], crew_slug: str) -> dict[str, str]:
    """Return, by actor id, the names of the API keys in `sources` that are isolated on the crew `crew_slug`.

    A key is isolated unless it has `share_memory` or the permission `operate`. Revoked keys are included.
    """
    key_ids = [source.removeprefix(_KEY_ID_PREFIX) for source in sources if source.startswith(_KEY_ID_PREFIX)]
    keys = ApiKey.objects.filter(pk__in=key_ids, share_memory=False).values_list("pk", "name", "roles")
    actors = [Actor(f"{_KEY_ID_PREFIX}{pk}", name, roles) for pk, name, roles in keys]
    return {actor.id: actor.name for actor in actors if not actor.has_permission("operate", crew_slug)}


def filter_visible_sources(source: str, candidates: Collection[str], crew_slug: str) -> set[str]:
    """Return the actor ids in `candidates` whose data may appear in a prompt for a task that `source` submitted."""
    others = set(candidates) - {source}
    if not others:
        return set(candidates)
    isolated = get_isolated_key_names({source, *others}, crew_slug)
    return set(candidates) & {source} if source in isolated else set(candidates) - isolated.keys()


class UserEmailSet:
    """The e-mail addresses of everyone who has an account. They are queried once, on the first lookup."""

    @cached_property
    def _addresses(self) -> frozenset[str]:
        return frozenset(User.objects.values_list("email", flat=True))

    def __contains__(self, address: object) -> bool:
        return str(address).lower() in self._addresses
