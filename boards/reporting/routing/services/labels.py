"""Labelling tasks with their correct destination, without reassigning them."""

from uuid import UUID

from boards.cards.models.task import Task
from boards.cards.services import get_visible_task
from boards.reporting.routing.routing_history import RoutingHistory, load_routing_histories
from crews.accounts.actor import Actor
from crews.common.exceptions import ApplicationError
from crews.config.models import Crew
from routing.decision import DecisionSource
from routing.models import LabelledMessage, Outcome
from routing.selectors.metrics import save_outcomes
from routing.services import drift
from routing.services.examples import lock_training_state, resolve_label_destination, upsert_examples

LABEL_QUEUE_WINDOW_SIZE = 2_000  # the newest tasks, from which the labelling queue is drawn


def list_least_certain_routings(crew: Crew, actor: Actor, count: int) -> list[RoutingHistory]:
    """Return the histories of up to `count` recent unlabelled tasks, the least certain first."""
    actor.require_permission("read", crew.slug)
    recent = Outcome.objects.filter(crew=crew).order_by("-card").values("card")[:LABEL_QUEUE_WINDOW_SIZE]
    tiers = (DecisionSource.LEARNED, DecisionSource.LLM, DecisionSource.FALLBACK)
    uncertain = Outcome.objects.filter(card__in=recent, tier__in=tiers)
    existing_ids = Task.objects.filter(pk__in=recent).values("pk")
    unlabelled = uncertain.filter(checked=False, skipped=False, card__in=existing_ids)
    ids = list(unlabelled.order_by("certainty", "-card").values_list("card", flat=True)[:count])
    tasks = Task.objects.select_related("crew", "request").defer("request__message").in_bulk(ids)
    return load_routing_histories([tasks[pk] for pk in ids if pk in tasks])


def get_routing_history(actor: Actor, task_id: UUID) -> RoutingHistory:
    """Return the routing history of a task. `actor` needs the `read` permission on its crew."""
    task = get_visible_task(actor, task_id)
    actor.require_permission("read", task.crew.slug)
    if not (histories := load_routing_histories([task])):
        raise ApplicationError("This card has not been routed yet.")
    return histories[0]


def label_task(actor: Actor, history: RoutingHistory, agent: object) -> LabelledMessage:
    """Record `agent` as the correct destination of the task in `history`, and return the resulting example."""
    crew = history.task.crew
    actor.require_permission("operate", crew.slug)
    if history.task.parent_id or not history.task.request.message.strip():
        raise ApplicationError("The router learns only from requesters' own messages.")
    label = history.build_human_label(resolve_label_destination(crew.config, agent), actor.name)
    example = history.build_example(label)
    with lock_training_state(crew.pk) as state:
        outcome = history.build_outcome(Outcome.objects.filter(pk=history.task.pk).first())
        outcome.checked = True
        outcome.label = label.destination
        outcome.derived_label = str(history.derived_label or "")
        save_outcomes(crew.pk, [outcome])
        upsert_examples(state, [example])
        drift.check_drift(state, crew.config.spec.routing.precision)
    return example


def skip_task_labelling(actor: Actor, history: RoutingHistory) -> None:
    actor.require_permission("operate", history.task.crew.slug)
    with lock_training_state(history.task.crew_id):
        Outcome.objects.filter(pk=history.task.pk).update(skipped=True)
