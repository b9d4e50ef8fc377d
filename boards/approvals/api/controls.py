"""REST actions for the global switches, and for pausing crews and agents."""

from collections.abc import Sequence
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response

from boards.approvals.models import GlobalSettings
from boards.approvals.services import set_paused, update_global_settings
from crews.api.permissions import CanConfigure, CanOperate, IsStaff
from crews.api.viewsets import ApiViewSet, CrewScopedViewSet
from crews.common.inputs import Body
from crews.common.schemas import ResponseSchema


class SwitchSettings(Body):
    writes_enabled: bool | None = None
    """Whether write tools may be called, in any crew."""
    paused: bool | None = None
    """Whether all work is paused. Requests are still accepted."""


class Pause(ResponseSchema):
    crew: str
    agent: str | None
    paused: bool


def _build_switches_response() -> Response:
    current = GlobalSettings.get_current()
    return Response(dict(SwitchSettings(writes_enabled=current.writes_enabled, paused=current.paused)))


class SwitchViewSet(ApiViewSet):
    """Reads and sets the installation's switches."""

    schema_tag = "Controls"

    def get_permissions(self) -> Sequence[BasePermission]:
        return [IsStaff() if self.action == "read_switches" else CanConfigure()]

    @extend_schema(responses=SwitchSettings)
    @action(detail=False, url_path="switches")
    def read_switches(self, request: Request) -> Response:
        """Read the switches of the whole installation."""
        return _build_switches_response()

    @extend_schema(request=SwitchSettings, responses=SwitchSettings)
    @read_switches.mapping.put
    def change_switches(self, request: Request) -> Response:
        """Set the switches. One that is left out stays as it is."""
        body = SwitchSettings.parse_input(request.data)
        update_global_settings(self.actor, **dict(body))
        return _build_switches_response()


class PauseViewSet(CrewScopedViewSet):
    """Pauses and resumes a crew or one of its agents."""

    schema_tag = "Controls"
    permission_classes = [CanOperate]

    @extend_schema(responses=Pause)
    @action(detail=True, methods=["post"], url_path="pause")
    def pause_crew(self, request: Request, **kwargs: Any) -> Response:
        """Pause a crew."""
        return self._set_paused(None, paused=True)

    @extend_schema(responses=Pause)
    @action(detail=True, methods=["post"], url_path="agents/<path:agent>/pause")
    def pause_agent(self, request: Request, agent: str, **kwargs: Any) -> Response:
        """Pause an agent."""
        return self._set_paused(agent, paused=True)

    @extend_schema(responses=Pause)
    @action(detail=True, methods=["post"], url_path="resume")
    def resume_crew(self, request: Request, **kwargs: Any) -> Response:
        """Resume a crew."""
        return self._set_paused(None, paused=False)

    @extend_schema(responses=Pause)
    @action(detail=True, methods=["post"], url_path="agents/<path:agent>/resume")
    def resume_agent(self, request: Request, agent: str, **kwargs: Any) -> Response:
        """Resume an agent."""
        return self._set_paused(agent, paused=False)

    def _set_paused(self, agent: str | None, paused: bool) -> Response:
        set_paused(self.actor, self.crew, agent, paused)
        return Response(Pause(crew=self.crew.slug, agent=agent, paused=paused))
