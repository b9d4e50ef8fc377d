"""DRF permission classes for the roles.

`ApiViewSet` loads the object that the URL names, which is a 404 if the caller can't see it, and then passes the slug of
its crew to `has_object_permission`. A URL that names no crew's object is checked against the whole installation.
"""

from typing import Any

from rest_framework.permissions import SAFE_METHODS, IsAuthenticated
from rest_framework.request import Request

from crews.accounts.actor import ALL_CREWS, Permission
from crews.api.authentication import get_api_actor

_LOWEST_ROLES = {"read": "viewer", "submit": "submitter, operator", "operate": "operator", "configure": "admin"}


class CanSee(IsAuthenticated):
    """Admits any caller who can see the object. A list must filter its rows by the caller."""

    role_description = "anyone who sees it"

    def describe_role(self, method: str, is_crew_scoped: bool) -> str:
        """Return the lowest role that may use the HTTP `method`, for the OpenAPI document."""
        return self.role_description


class IsRequesterOrOperator(CanSee):
    """Leaves the check to `execute_task_command`, which admits the task's requester or an operator."""

    role_description = "requester, operator"


class IsStaff(CanSee):
    """Admits a caller who may read at least one crew."""

    role_description = "viewer"

    def has_object_permission(self, request: Request, view: Any, crew_slug: str) -> bool:
        actor = get_api_actor(request)
        actor.require_permission("read", next(iter(actor.list_permitted_crews("read")), ALL_CREWS))
        return True


class RolePermission(CanSee):
    """Requires `permission` on the crew. With `allows_reading`, a GET requires only `read`."""

    permission: Permission
    allows_reading = False

    def has_object_permission(self, request: Request, view: Any, crew_slug: str) -> bool:
        get_api_actor(request).require_permission(self._get_required_permission(request.method), crew_slug)
        return True

    def describe_role(self, method: str, is_crew_scoped: bool) -> str:
        role = _LOWEST_ROLES[self._get_required_permission(method)]
        return role if is_crew_scoped else f"installation {role}"

    def _get_required_permission(self, method: str | None) -> Permission:
        return "read" if self.allows_reading and method in SAFE_METHODS else self.permission


class CanSubmit(RolePermission):
    permission = "submit"


class CanRead(RolePermission):
    permission = "read"


class CanOperate(RolePermission):
    permission = "operate"


class CanConfigure(RolePermission):
    permission = "configure"


class CanOperateOrReadOnly(CanOperate):
    allows_reading = True


class CanConfigureOrReadOnly(CanConfigure):
    allows_reading = True
