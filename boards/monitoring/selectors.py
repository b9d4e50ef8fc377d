"""Reads the state of workers, models and the outbox from the database, so that every process reports the same."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Count, Min, QuerySet
from django.db.models.functions import Now

from boards.cards.models.board import Board
from boards.cards.models.commit_context import CommitContext
from boards.cards.models.task import Task
from boards.cards.runtime_config import get_runtime_config
from boards.engine.models import Lease
from boards.notifications.models import Delivery, DeliveryStatus
from boards.notifications.webhooks import get_disabled_subscriptions
from crews.accounts.actor import Actor
from crews.common.choices import Choices
from crews.common.clock import get_current_time
from crews.config.models import Crew

FAILED_DELIVERY_WINDOW = timedelta(days=1)


class WorkerStatus(Choices):
    WORKING = "working"
    FINISHING = "finishing"
    LOST = "lost"


class ModelStatus(Choices):
    OK = "ok"
    FAILING = "failing"
    RATE_LIMITED = "rate_limited"
    DOWN = "down"


@dataclass(frozen=True)
class WorkerState:
    name: str
    """Its host and process id."""
    state: WorkerStatus
    """One that is `finishing` takes no new card. One that is `lost` has let its lease run out."""
    queues: list[str]
    """The queues whose runs it takes. An embedded server lists `default`, and takes every queue."""
    cards: int
    heard_at: datetime


@dataclass(frozen=True)
class ModelState:
    model: str
    crews: list[str]
    state: ModelStatus
    """Derived from the latest calls. No call is made to check it."""
    trouble: str | None
    retry_at: datetime | None


@dataclass(frozen=True)
class OutboxState:
    pending: int
    oldest_pending_at: datetime | None
    failed: int
    """Given up in the last 24 hours."""
    disabled_webhooks: int
    """Subscriptions whose receiver answered 410."""


@dataclass(frozen=True)
class Status:
    workers: list[WorkerState]
    models: list[ModelState]
    outbox: OutboxState


def get_system_status(actor: Actor) -> Status:
    actor.require_permission("configure")
    return Status(list_worker_states(), list_model_states(load_readable_boards(actor)), get_outbox_state())


def get_active_leases() -> QuerySet[Lease]:
    return Lease.objects.filter(expires_at__gt=Now())


def list_worker_states() -> list[WorkerState]:
    leased_tasks = Task.objects.filter(worker__isnull=False)
    task_counts = dict(leased_tasks.values_list("worker").annotate(count=Count("*")).order_by())
    active_lease_ids = set(get_active_leases().values_list("pk", flat=True))
    lease_duration = timedelta(seconds=settings.CREWBOARD_LEASE_SECONDS)
    return [
        WorkerState(
            lease.name,
            _get_worker_status(lease) if lease.pk in active_lease_ids else WorkerStatus.LOST,
            lease.selected_queues,
            task_counts.get(lease.pk, 0),
            lease.expires_at - lease_duration,
        )
        for lease in Lease.objects.order_by("name")
    ]


def _get_worker_status(active_lease: Lease) -> WorkerStatus:
    return WorkerStatus.WORKING if active_lease.is_accepting_tasks else WorkerStatus.FINISHING


def load_readable_boards(actor: Actor) -> list[Board]:
    """Load the board of every crew that `actor` may read, with its runtime configuration and without a lock."""
    visible_crews = Crew.objects.visible_to(actor).order_by("slug")
    crews = [crew for crew in visible_crews if actor.has_permission("read", crew.slug)]
    stored_boards = Board.objects.in_bulk([crew.pk for crew in crews])
    now = get_current_time()
    boards = [stored_boards.get(crew.pk) or Board(crew=crew) for crew in crews]
    for crew, board in zip(crews, boards, strict=True):
        board.context = CommitContext(get_runtime_config(crew.pk, crew.config_revision), now)
    return boards


def list_model_states(boards: list[Board]) -> list[ModelState]:
    boards_by_model: dict[str, list[Board]] = {}
    for board in boards:
        for model in board.runtime_config.latest_config.list_used_models():
            boards_by_model.setdefault(model, []).append(board)
    return [_get_model_state(model, boards_by_model[model]) for model in sorted(boards_by_model)]


def _get_model_state(model: str, boards: list[Board]) -> ModelState:
    """Return the worst state that any of `boards` has recorded for `model`. Each board tracks outages separately."""
    crews = [board.runtime_config.crew.slug for board in boards]
    outages = [board.state.outages[model] for board in boards if model in board.state.outages]
    for code, state in (("provider_down", ModelStatus.DOWN), ("rate_limited", ModelStatus.RATE_LIMITED)):
        for outage in outages:
            if outage.reason and outage.reason.code == code:
                return ModelState(model, crews, state, outage.reason.message, outage.retry_at)
    if outages:
        return ModelState(model, crews, ModelStatus.FAILING, "Its latest call failed.", None)
    return ModelState(model, crews, ModelStatus.OK, None, None)


def get_failed_deliveries() -> QuerySet[Delivery]:
    since = get_current_time() - FAILED_DELIVERY_WINDOW
    return Delivery.objects.filter(status=DeliveryStatus.FAILED, tried_at__gt=since).exclude(topic="test")


def get_pending_deliveries() -> QuerySet[Delivery]:
    return Delivery.objects.filter(next_at__isnull=False)


def get_outbox_state() -> OutboxState:
    pending = get_pending_deliveries().aggregate(count=Count("*"), oldest=Min("created_at"))
    disabled_count = get_disabled_subscriptions().count()
    return OutboxState(pending["count"], pending["oldest"], get_failed_deliveries().count(), disabled_count)
