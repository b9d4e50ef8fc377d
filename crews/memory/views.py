"""The page that lists a crew's memories of requesters, and the views that correct and delete them."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from crews.common.inputs import Label, Query
from crews.common.shortcuts import get_crew_for_request
from crews.memory.models import Memory
from crews.memory.serializers import serialize_memories
from crews.memory.services import delete_memory, delete_requester_memories, get_visible_memory, update_memory

MEMORY_PAGE_SIZE = 50


class MemoryQuery(Query):
    requester: Label | None = None
    before: UUID | None = None


def render_memory_page(request: HttpRequest, slug: str) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug)
    query = MemoryQuery.from_url(request.GET)
    rows = Memory.objects.filter_by_requester(crew, query.requester).order_by("-pk")
    memories = list((rows.filter(pk__lt=query.before) if query.before else rows)[: MEMORY_PAGE_SIZE + 1])
    next_cursor = memories[MEMORY_PAGE_SIZE - 1].pk if len(memories) > MEMORY_PAGE_SIZE else None
    context = {
        "crew": crew,
        "memories": serialize_memories(crew, memories[:MEMORY_PAGE_SIZE], actor),
        "requester": query.requester,
        "next_cursor": next_cursor,
    }
    return render(request, "memory/page.html", context)


@require_POST
def correct_memory_view(request: HttpRequest, slug: str, memory_id: UUID) -> HttpResponse:
    actor, _ = get_crew_for_request(request, slug)
    update_memory(actor, get_visible_memory(actor, memory_id), request.POST.get("text", ""))
    return _redirect_to_memory_page(request, slug)


@require_POST
def delete_memory_view(request: HttpRequest, slug: str, memory_id: UUID) -> HttpResponse:
    actor, _ = get_crew_for_request(request, slug)
    delete_memory(actor, get_visible_memory(actor, memory_id))
    return _redirect_to_memory_page(request, slug)


@require_POST
def delete_requester_memories_view(request: HttpRequest, slug: str) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug)
    delete_requester_memories(actor, crew, MemoryQuery.parse_input(request.GET.dict()).requester or "")
    return _redirect_to_memory_page(request, slug)


def _redirect_to_memory_page(request: HttpRequest, slug: str) -> HttpResponse:
    return redirect(reverse("memory", args=[slug], query=request.GET))
