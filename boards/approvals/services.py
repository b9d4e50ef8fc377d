"""Changes the write switch, pauses and secrets. Every commit after one of these functions returns sees the change."""

from django.db import transaction

from boards.approvals.models import GlobalSettings
from crews.accounts.actor import Actor
from crews.accounts.audit import AuditKind, record_audit_entry
from crews.common.exceptions import NotFoundError
from crews.common.names import format_suggestion
from crews.config.models import Crew

_PAUSE_VERBS = {True: "paused", False: "resumed"}


@transaction.atomic
def update_global_settings(
    actor: Actor, writes_enabled: bool | None = None, paused: bool | None = None
) -> GlobalSettings:
    """Set `writes_enabled` and `paused` for the whole installation. A value of None is left unchanged."""
    actor.require_permission("configure")
    changes = {"writes_enabled": writes_enabled, "paused": paused}
    global_settings, _ = GlobalSettings.objects.update_or_create(
        id=1, defaults={name: value for name, value in changes.items() if value is not None}
    )
    Crew.objects.increment_config_revision()
    if writes_enabled is not None:
        record_audit_entry(actor, AuditKind.SWITCH, f"switched writes {'on' if writes_enabled else 'off'}")
    if paused is not None:
        record_audit_entry(actor, AuditKind.SWITCH, f"{_PAUSE_VERBS[paused]} all work")
    return global_settings


@transaction.atomic
def set_paused(actor: Actor, crew: Crew, agent: str | None, paused: bool) -> None:
    """Pause or resume `agent` of `crew`, or the whole crew if `agent` is None."""
    actor.require_permission("operate", crew.slug)
    crew_queryset = Crew.objects.filter(pk=crew.pk)
    crew_queryset.increment_config_revision()
    if agent is None:
        crew_queryset.update(paused=paused)
    elif agent in crew.config.spec.agents:
        crew.agents.filter(slug=agent).update(paused=paused)
    else:
        raise NotFoundError(f"There is no agent “{agent}”{format_suggestion(agent, crew.config.spec.agents) or '.'}")
    target = f"the agent {agent}" if agent else "the crew"
    record_audit_entry(actor, AuditKind.SWITCH, f"{_PAUSE_VERBS[paused]} {target}", crew.slug)
