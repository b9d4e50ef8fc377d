"""The views for the write switch, the pauses and the secrets page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from boards.approvals.forms import SecretForm
from boards.approvals.services import set_paused, update_global_settings
from crews.common.responses import render_message
from crews.common.shortcuts import get_request_actor, get_visible_crew
from crews.secrets.models import Secret
from crews.secrets.services import set_secret


@require_POST
def set_writes_enabled_view(request: HttpRequest, enabled: bool) -> HttpResponse:
    update_global_settings(get_request_actor(request), writes_enabled=enabled)
    return render_message("Writes are on." if enabled else "Writes are off.")


@require_POST
def set_paused_view(
    request: HttpRequest, paused: bool, slug: str | None = None, agent: str | None = None
) -> HttpResponse:
    """Pause or resume `agent`, or the whole crew `slug` if there is no `agent`, or all work if there is neither."""
    actor = get_request_actor(request)
    if slug is None:
        update_global_settings(actor, paused=paused)
    else:
        set_paused(actor, get_visible_crew(actor, slug), agent, paused)
    return render_message("Paused. Requests are still accepted." if paused else "Work goes on.")


def render_secrets_page(request: HttpRequest) -> HttpResponse:
    get_request_actor(request).require_permission("configure")
    if request.method == "POST":
        secret = SecretForm(request.POST).parse()
        set_secret(get_request_actor(request), secret.name.strip(), secret.value)
        return redirect("secrets")
    secrets = Secret.objects.order_by("name").values("name", "updated_at")
    return render(request, "approvals/secrets.html", {"secrets": secrets})


@require_POST
def delete_secret_view(request: HttpRequest, name: str) -> HttpResponse:
    set_secret(get_request_actor(request), name, None)
    return redirect("secrets")
