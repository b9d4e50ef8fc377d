"""The views that list evaluations, show or compare their reports, and stop one."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from boards.cards.models.tree import load_board
from boards.evaluations.junit import build_junit_response
from boards.evaluations.selectors.reports import (
    build_evaluation_report,
    compare_reports,
    get_evaluation,
    get_evaluations,
    serialize_evaluation_summary,
)
from boards.evaluations.services.case_sets import get_case_sets
from boards.evaluations.services.runner import request_evaluation_stop
from crews.api.pagination import NumberedPaging
from crews.common.shortcuts import get_crew_for_request

_EVALUATIONS_PAGE_SIZE = 25
_OUTCOME_SORT_ORDER = ("error", "failed", "flaky", "pending", "passed")


def render_evaluations_page(request: HttpRequest, slug: str) -> HttpResponse:
    _, crew = get_crew_for_request(request, slug)
    before = NumberedPaging.parse_input({"before": request.GET.get("before")}).before
    evaluations = get_evaluations(crew)
    page = list((evaluations.filter(pk__lt=before) if before else evaluations)[: _EVALUATIONS_PAGE_SIZE + 1])
    context = {
        "crew": crew,
        "case_sets": get_case_sets(crew),
        "evaluations": list(map(serialize_evaluation_summary, page[:_EVALUATIONS_PAGE_SIZE])),
        "next_cursor": page[-2].pk if len(page) > _EVALUATIONS_PAGE_SIZE else None,
    }
    return render(request, "evaluations/overview.html", context)


def render_evaluation_page(request: HttpRequest, slug: str, evaluation_id: int) -> HttpResponse:
    """Render an evaluation's progress or its report, or compare it with the one in the query parameter `since`."""
    _, crew = get_crew_for_request(request, slug)
    evaluation = get_evaluation(crew, evaluation_id)
    if (baseline_id := request.GET.get("since", "")).isdecimal():
        reports = map(build_evaluation_report, (get_evaluation(crew, int(baseline_id[:18])), evaluation))
        return render(request, "evaluations/comparison.html", {"crew": crew, "comparison": compare_reports(*reports)})
    if evaluation.finished_at is None and evaluation.evaluation_crew:
        board = load_board(evaluation.evaluation_crew)
        case_runs = evaluation.attempts
        context = {
            "crew": crew,
            "report": serialize_evaluation_summary(evaluation),
            "total": case_runs.count(),
            "completed_count": case_runs.exclude(outcome="pending").count(),
            "cost": board.state.spent,
            "block_reason": next(filter(None, map(board.get_block_reason, board.get_counters("queue"))), None),
        }
        return render(request, "evaluations/running.html", context)
    report = build_evaluation_report(evaluation)
    report["cases"].sort(key=lambda case: _OUTCOME_SORT_ORDER.index(case["outcome"]))
    others = get_evaluations(crew).exclude(pk=evaluation_id).exclude(finished_at=None)[:_EVALUATIONS_PAGE_SIZE]
    return render(
        request,
        "evaluations/report.html",
        {"crew": crew, "report": report, "other_evaluations": [*map(serialize_evaluation_summary, others)]},
    )


def download_junit_view(request: HttpRequest, slug: str, evaluation_id: int) -> HttpResponse:
    return build_junit_response(
        build_evaluation_report(get_evaluation(get_crew_for_request(request, slug)[1], evaluation_id))
    )


@require_POST
def stop_evaluation_view(request: HttpRequest, slug: str, evaluation_id: int) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug, "operate")
    request_evaluation_stop(get_evaluation(crew, evaluation_id), actor)
    return redirect("evaluation", slug, evaluation_id)
