"""The identity behind a request, with its roles and permissions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from crews.common.exceptions import ForbiddenError

Role = Literal["submitter", "viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = ("submitter", "viewer", "operator", "admin")
ALL_CREWS = "*"

Permission = Literal["submit", "read", "operate", "configure"]
_PERMISSIONS_BY_ROLE: dict[str, set[Permission]] = {
    "submitter": {"submit"},
    "viewer": {"read"},
    "operator": {"submit", "read", "operate"},
    "admin": {"submit", "read", "operate", "configure"},
}


@dataclass(frozen=True)
class Actor:
    """A user, an API key, the bearer of a task token, or the command line."""

    id: str  # such as `user:3` or `key:7`; unlike the name, never reused
    name: str
    roles: Mapping[str, str]  # by crew slug, or under ALL_CREWS
    token_task_id: UUID | None = None  # set if the credential is a task token

    is_authenticated = True

    def has_permission(self, permission: Permission, crew: str = ALL_CREWS) -> bool:
        """Return whether the actor has `permission` on the crew with the slug `crew`, or by default on every crew."""
        return any(
            permission in _PERMISSIONS_BY_ROLE[self.roles[scope]] for scope in (crew, ALL_CREWS) if scope in self.roles
        )

    def require_permission(self, permission: Permission, crew: str = ALL_CREWS) -> None:
        """Raise `ForbiddenError` unless the actor has `permission` on `crew`."""
        if not self.has_permission(permission, crew):
            scope_label = "the whole installation" if crew == ALL_CREWS else f"the crew “{crew}”"
            raise ForbiddenError(f"This needs the role {_format_permitted_roles(permission)} on {scope_label}.")

    def has_all_permissions(self, roles: Mapping[str, str]) -> bool:
        """Return whether the actor has every permission that `roles` grants."""
        return all(
            self.has_permission(permission, scope)
            for scope, role in roles.items()
            for permission in _PERMISSIONS_BY_ROLE[role]
        )

    def list_permitted_crews(self, permission: Permission) -> list[str]:
        """Return the keys of `roles` on which the actor has `permission`.

        An installation-wide role is not expanded, so check `has_permission(permission)` first.
        """
        return [crew for crew in self.roles if self.has_permission(permission, crew)]


# Anyone who can run commands on the data directory already controls the whole installation.
CLI_ACTOR = Actor("cli", "the command line", {ALL_CREWS: "admin"})


def _format_permitted_roles(permission: Permission) -> str:
    *others, last = (role for role, permissions in _PERMISSIONS_BY_ROLE.items() if permission in permissions)
    return f"{', '.join(others)} or {last}" if others else last


def build_roles(role: Role, crews: Sequence[str] = ()) -> dict[str, str]:
    """Return a mapping that grants `role` on each of `crews`, or on every crew if `crews` is empty."""
    return dict.fromkeys(crews or [ALL_CREWS], role)


def format_roles(roles: Mapping[str, str]) -> str:
    descriptions = (
        f"{role} on {'every crew' if scope == ALL_CREWS else scope}" for scope, role in sorted(roles.items())
    )
    return ", ".join(descriptions) or "no role"
