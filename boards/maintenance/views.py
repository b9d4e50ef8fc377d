"""The page that erases a requester's data, after a dry run that shows how much there is."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from boards.cards.models.task import Task
from boards.maintenance.forms import ErasureForm
from boards.maintenance.services import erase_requester_data
from crews.common.shortcuts import get_request_actor


def render_erasure_page(request: HttpRequest) -> HttpResponse:
    actor = get_request_actor(request)
    actor.require_permission("configure")
    context: dict[str, Any] = {"retention_days": settings.CREWBOARD_RETENTION_DAYS}
    if request.method == "POST":  # for the dry run too, which keeps the requester out of URLs and logs
        payload = ErasureForm(request.POST).parse()
        erasure = erase_requester_data(actor, payload)
        context |= {
            "requester": payload.requester,
            "dry_run": payload.dry_run,
            "erasure": erasure,
            "retained_tasks": Task.objects.filter(pk__in=erasure.kept).select_related("crew"),
        }
    return render(request, "maintenance/erasure.html", context)
