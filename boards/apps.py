"""The configuration of the `boards` app, which connects its signal receivers."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.db import transaction
from django.db.backends.signals import connection_created
from django.db.models.signals import post_save

from boards.project.session_parameters import set_session_parameters
from crews.common.clock import synchronize_clock

_ELIGIBILITY_FIELDS = frozenset({"roles", "is_active", "is_available", "card_limit"})


class BoardsConfig(AppConfig):
    name = "boards"

    def ready(self) -> None:
        from crews.config.models import config_changed

        config_changed.connect(_notify_workers)
        post_save.connect(_create_board_for_crew, sender="crews.Crew")
        post_save.connect(_dispatch_after_user_change, sender="crews.User")
        connection_created.connect(set_session_parameters)
        connection_created.connect(synchronize_clock)


def _notify_workers(**_: Any) -> None:
    """Have the workers apply a pause or a new setting at once."""
    from boards.engine.broker import broker
    from boards.engine.worker_registry import worker_registry

    if not settings.EMBEDDED and worker_registry.read_workers():
        broker.broadcast_poll()


def _dispatch_after_user_change(update_fields: frozenset[str] | None, **_: Any) -> None:
    """Assign and return tasks as soon as a change to a user's eligibility commits, and not at the job's next poll."""
    from boards.teams.services import dispatch_pending_crews

    if update_fields is None or update_fields & _ELIGIBILITY_FIELDS:
        transaction.on_commit(dispatch_pending_crews, robust=True)


def _create_board_for_crew(instance: Any, created: bool, **_: Any) -> None:
    """Create the board of a new crew. This is a signal receiver because `crews` must not import `boards`."""
    from boards.cards.models.board import Board

    if created:
        Board.objects.create(crew=instance)
