"""The example chat page, and attachment downloads for signed-in users."""

from uuid import UUID

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from boards.cards.models.attachments import build_attachment_response
from boards.cards.serializers.requests import Submission
from boards.cards.services import get_visible_task, submit_tasks
from boards.cards.uploads import parse_uploads
from crews.accounts.services.keys import create_task_token
from crews.common.shortcuts import get_posted_fields, get_request_actor, get_visible_crew


@login_not_required
def render_token_chat_page(request: HttpRequest) -> HttpResponse:
    """Render the chat page for a task token. The token is in the URL's fragment, which reaches no server or log."""
    return render(request, "realtime/chat.html")


def start_chat_view(request: HttpRequest, slug: str) -> HttpResponse:
    """Render the chat page. On POST, act as an integrator's server would: submit a task, and return its token."""
    actor = get_request_actor(request)
    crew = get_visible_crew(actor, slug)
    actor.require_permission("submit", crew.slug)
    if request.method != "POST":
        return render(request, "realtime/chat.html", {"crew": crew})
    submission = Submission.parse_input({"message": get_posted_fields(request).get("message", ""), "stream": True})
    (task_id,) = submit_tasks(crew, actor, [submission], uploads=parse_uploads(request.FILES))
    return JsonResponse({"token": create_task_token(task_id)})


def download_attachment_view(request: HttpRequest, task_id: UUID, attachment_id: UUID) -> HttpResponse:
    actor = get_request_actor(request)
    return build_attachment_response(get_visible_task(actor, task_id), actor, attachment_id)
