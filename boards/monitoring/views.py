"""The status page, the Prometheus endpoint and the health check."""

from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.template.loader import render_to_string

from boards.approvals.models import GlobalSettings
from boards.monitoring.selectors import get_system_status
from boards.realtime.feeds import Feed, Fragments
from crews.accounts.actor import Actor
from crews.api.authentication import authenticate_api_key
from crews.api.errors import build_problem_response
from crews.api.views import require_key_or_login
from crews.common.shortcuts import get_readable_crew_ids, get_request_actor


def render_status_page(request: HttpRequest) -> HttpResponse:
    return render(request, "monitoring/page.html", {"status": get_system_status(get_request_actor(request))})


def build_status_feeds(actor: Actor, query: QueryDict) -> list[Feed]:
    actor.require_permission("configure")

    def render_fragments() -> Fragments:
        return {
            "system-status": render_to_string("monitoring/system_status.html", {"status": get_system_status(actor)})
        }

    return [Feed("status", render_fragments, get_readable_crew_ids(actor), delay_seconds=0.5)]


@require_key_or_login
def export_prometheus_metrics_view(request: HttpRequest) -> HttpResponse:
    from boards.monitoring.prometheus import PROMETHEUS_MEDIA_TYPE, render_prometheus_metrics

    actor = authenticate_api_key(request) or get_request_actor(request)
    if not actor.list_permitted_crews("read"):
        return build_problem_response(
            403, "This needs the role viewer. Make a key with `crewboard key create NAME --role viewer`."
        )
    return HttpResponse(render_prometheus_metrics(actor), content_type=PROMETHEUS_MEDIA_TYPE)


@login_not_required
def check_health(request: HttpRequest) -> HttpResponse:
    try:
        GlobalSettings.objects.exists()
    except DatabaseError:
        return HttpResponse("The database is not available.\n", status=503, content_type="text/plain")
    return HttpResponse("ok\n", content_type="text/plain")
