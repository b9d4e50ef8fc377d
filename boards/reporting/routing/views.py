"""The routing overview, examples and label queue pages, and the learned router's prediction on a task's page."""

from collections.abc import Iterator
from datetime import date
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from boards.realtime.deferred_response import DeferredResponse
from boards.reporting.metrics.chart import Bar, BarSegment, build_stacked_bars
from boards.reporting.routing.api.examples import ExampleFilter
from boards.reporting.routing.forms import ExampleUploadForm, LabelForm, RoutePreviewForm
from boards.reporting.routing.jobs import learn_from_changed_tasks
from boards.reporting.routing.routing_history import RoutingHistory
from boards.reporting.routing.services import labels
from boards.reporting.routing.services.preview import TierResults, preview_routing
from boards.reporting.routing.services.uploads import add_uploaded_examples
from crews.accounts.actor import Actor
from crews.api.errors import get_error_status
from crews.common.clock import get_current_time
from crews.common.exceptions import ApplicationError
from crews.common.names import PERSON
from crews.common.responses import render_errors, render_message
from crews.common.shortcuts import get_crew_for_request
from crews.common.threads import run_in_thread
from crews.config.models import Crew
from routing.models import Source
from routing.selectors.metrics import METRICS_WINDOW_DAYS, RoutingMetrics, TierMetrics, get_routing_metrics
from routing.selectors.status import get_router_status
from routing.services import examples
from routing.services.prediction import ABSTAIN_REASON_DESCRIPTIONS, RouterPrediction, load_nearest_examples

EXAMPLES_PAGE_SIZE = 50
MAX_SHORTCUT_CHOICES = 9


def _get_destination_names(crew: Crew) -> dict[str, str]:
    return {key: crew.config.get_display_name(key) for key in crew.config.handles} | {PERSON: "A person"}


def _build_prediction_context(crew: Crew, prediction: RouterPrediction) -> dict[str, Any]:
    get_name = crew.config.get_display_name
    nearest = [
        {"example": example, "similarity": similarity, "name": get_name(example.destination or "")}
        for example, similarity in load_nearest_examples(crew, prediction.nearest)
    ]
    abstain_reason = ABSTAIN_REASON_DESCRIPTIONS.get(prediction.doubt or "")
    return {
        "crew": crew,
        "prediction": prediction,
        "choice": get_name(prediction.choice or ""),
        "abstain_reason": abstain_reason,
        "nearest": nearest,
    }


def render_routing_page(request: HttpRequest, slug: str) -> HttpResponse:
    _, crew = get_crew_for_request(request, slug)
    is_behind = learn_from_changed_tasks(crew.pk)  # no periodic job does this for a crew with learning off
    metrics = get_routing_metrics(crew, get_current_time().date())
    context = {
        "metrics": metrics,
        "bars": build_tier_bars(metrics),
        "days": METRICS_WINDOW_DAYS,
        "has_uncounted_tasks": is_behind,
    }
    return render(
        request, "reporting/routing/overview.html", context | {"crew": crew, "router_status": get_router_status(crew)}
    )


@require_POST
def preview_route_view(request: HttpRequest, slug: str) -> HttpResponse:
    """Show how each routing tier would route the posted message, without creating a task."""
    _, crew = get_crew_for_request(request, slug, "operate")
    payload = RoutePreviewForm(request.POST).parse()

    async def get_response() -> HttpResponse:
        try:
            results = await preview_routing(crew, payload.message, payload.attributes, llm="always")
        except ApplicationError as error:  # the middleware has already returned
            return render_errors(request, error, get_error_status(error))
        return await run_in_thread(_render_tier_results, request, crew, results)

    return DeferredResponse(get_response)


def _render_tier_results(request: HttpRequest, crew: Crew, results: TierResults) -> HttpResponse:
    decisions = {"goes_to": results.decision, "rule": results.rule_result.decision, "llm": results.llm_decision}
    names = {
        key: " + ".join(map(crew.config.get_display_name, [to for to, _ in decision.subtasks] or [decision.to]))
        for key, decision in decisions.items()
        if decision
    }
    context = _build_prediction_context(crew, results.prediction or RouterPrediction())
    return render(request, "reporting/routing/preview_results.html", context | {"results": results, "names": names})


@require_POST
def confirm_labels_view(request: HttpRequest, slug: str) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug)
    examples.confirm_labels(crew, actor)
    return render_message("Kept. The learned router answers again after its next refit, in a few moments.")


def render_examples_page(request: HttpRequest, slug: str) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug, "operate" if request.method == "POST" else "read")
    if request.method == "POST":
        rows = [examples.validate_labelled_row(crew.config, request.POST.dict())]
        examples.add_examples(crew, examples.build_manual_examples(crew, actor, rows))
        return redirect("routing-examples", slug)
    query = ExampleFilter.from_url(request.GET)
    matches = examples.search_examples(crew, actor, query.q or "", query.agent or "", query.source or "")
    page = list(
        (matches.filter(pk__lt=query.before) if query.before else matches).order_by("-pk")[: EXAMPLES_PAGE_SIZE + 1]
    )
    context = {
        "examples": page[:EXAMPLES_PAGE_SIZE],
        "next_cursor": page[EXAMPLES_PAGE_SIZE - 1].pk if page[EXAMPLES_PAGE_SIZE:] else None,
    }
    choices = {"names": _get_destination_names(crew), "sources": Source.choices}
    return render(request, "reporting/routing/examples.html", {"crew": crew, "query": query, **context, **choices})


@require_POST
def upload_examples_view(request: HttpRequest, slug: str) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug, "operate")
    add_uploaded_examples(crew, actor, request, ExampleUploadForm(request.POST).parse())
    return redirect("routing-examples", slug)


@require_POST
def relabel_example_view(request: HttpRequest, slug: str, example: int) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug)
    label = examples.relabel_example(crew, actor, example, LabelForm(request.POST).parse().agent).destination
    return render_message(f"Labelled: {_get_destination_names(crew).get(label or '', 'none of these')}.")


@require_POST
def delete_example_view(request: HttpRequest, slug: str, example: int) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug)
    examples.delete_example(crew, actor, example)
    return render_message("Deleted.")


def render_label_queue_page(request: HttpRequest, slug: str) -> HttpResponse:
    """Render the task whose routing was least certain, with the likeliest destinations first."""
    actor, crew = get_crew_for_request(request, slug)
    learn_from_changed_tasks(crew.pk)
    context: dict[str, Any] = {"crew": crew}
    if histories := labels.list_least_certain_routings(crew, actor, 6):
        history = histories[0]
        names = _get_destination_names(crew)
        context = _build_prediction_context(crew, history.prediction)
        likely_keys = [
            history.final_destination,
            history.prediction.choice,
            *(neighbor["example"].destination for neighbor in context["nearest"]),
        ]
        ranked = [(key, names[key]) for key in dict.fromkeys([*likely_keys, *names]) if key in names]
        context |= {
            "history": history,
            "initial_destination": crew.config.get_display_name(history.initial_route[1]),
            "upcoming": histories[1:],
            "shortcut_choices": ranked[:MAX_SHORTCUT_CHOICES],
            "other_choices": ranked[MAX_SHORTCUT_CHOICES:],
        }
    return render(request, "reporting/routing/label_queue.html", context)


def _get_routing_history_for_request(request: HttpRequest, slug: str, task_id: UUID) -> tuple[Actor, RoutingHistory]:
    actor, _ = get_crew_for_request(request, slug)
    return actor, labels.get_routing_history(actor, task_id)


@require_POST
def label_task_view(request: HttpRequest, slug: str, task_id: UUID) -> HttpResponse:
    actor, history = _get_routing_history_for_request(request, slug, task_id)
    destination = labels.label_task(actor, history, LabelForm(request.POST).parse().agent).destination
    name = _get_destination_names(history.task.crew).get(destination or "", "None of these")
    return render_message(f"Labelled card #{history.task.number} as “{name}”.")


@require_POST
def skip_task_labelling_view(request: HttpRequest, slug: str, task_id: UUID) -> HttpResponse:
    actor, history = _get_routing_history_for_request(request, slug, task_id)
    labels.skip_task_labelling(actor, history)
    return render_message(f"Skipped card #{history.task.number}.")


def render_task_prediction(request: HttpRequest, slug: str, task_id: UUID) -> HttpResponse:
    _, history = _get_routing_history_for_request(request, slug, task_id)
    context = _build_prediction_context(history.task.crew, history.prediction)
    return render(request, "reporting/routing/partials.html#prediction", context)


def build_tier_bars(metrics: RoutingMetrics) -> Iterator[Bar]:
    columns = ([_build_tier_segment(day, tier) for tier in tiers] for day, tiers in metrics.days)
    return build_stacked_bars(columns, axis_maximum=1)


def _build_tier_segment(day: date, tier: TierMetrics) -> BarSegment:
    title = f"{day:%d %b}, {tier.name}: {tier.share.numerator:,} of {tier.share.denominator:,} cards"
    return BarSegment(tier.key, tier.share.fraction or 0, title)
