"""The views behind the composer, and the page of a crew's saved replies."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from boards.cards.services import execute_task_command, get_visible_task
from boards.cards.uploads import parse_uploads
from boards.conversation.forms import ResponseForm, SavedReplyForm
from boards.conversation.selectors import get_saved_replies
from boards.conversation.serializers import serialize_filled_reply
from boards.conversation.services import delete_saved_reply, store_saved_reply
from crews.common.responses import render_message
from crews.common.shortcuts import get_request_actor, get_visible_crew


@require_POST
def send_response_view(request: HttpRequest, task_id: UUID) -> HttpResponse:
    """Send the posted message to the requester, as the task's answer if the form has `resolve`."""
    actor = get_request_actor(request)
    task = get_visible_task(actor, task_id)
    actor.require_permission("operate", task.crew.slug)
    message = ResponseForm(request.POST).parse().message
    uploads = parse_uploads(request.FILES)
    if "resolve" in request.POST:
        execute_task_command(actor, task, "resolve", {"answer": message}, uploads)
        return render_message(f"Sent your reply, and resolved card #{task.number}.")
    execute_task_command(actor, task, "respond", {"message": message}, uploads)
    return render_message(f"Sent your reply. Card #{task.number} stays open.")


def render_reply_choices(request: HttpRequest, task_id: UUID) -> HttpResponse:
    """Render the crew's saved replies, filled from the task, for the composer's dialog."""
    actor = get_request_actor(request)
    task = get_visible_task(actor, task_id)
    actor.require_permission("read", task.crew.slug)
    replies = [serialize_filled_reply(reply, task, actor) for reply in get_saved_replies(task.crew_id)]
    return render(request, "conversation/partials.html#reply_choices", {"replies": replies})


def render_saved_replies_page(request: HttpRequest, slug: str) -> HttpResponse:
    actor = get_request_actor(request)
    crew = get_visible_crew(actor, slug)
    actor.require_permission("read", crew.slug)
    return render(request, "conversation/saved_replies.html", {"crew": crew, "replies": get_saved_replies(crew.pk)})


@require_POST
def store_saved_reply_view(request: HttpRequest, slug: str, reply_id: int | None = None) -> HttpResponse:
    actor = get_request_actor(request)
    crew = get_visible_crew(actor, slug)
    actor.require_permission("operate", crew.slug)
    store_saved_reply(actor, crew, SavedReplyForm(request.POST).parse(), reply_id)
    return redirect("saved-replies", crew.slug)


@require_POST
def delete_saved_reply_view(request: HttpRequest, slug: str, reply_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    crew = get_visible_crew(actor, slug)
    delete_saved_reply(actor, crew, reply_id)
    return redirect("saved-replies", crew.slug)
