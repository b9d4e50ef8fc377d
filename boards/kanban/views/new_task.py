"""The dialog that creates a task."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_POST

from boards.cards.services import submit_tasks
from boards.cards.uploads import parse_uploads
from boards.kanban.forms import NewTaskForm, list_bound_attribute_paths
from boards.kanban.labels import list_destination_choices
from crews.common.responses import render_message
from crews.common.shortcuts import get_request_actor, get_visible_crew
from crews.config.crew_config import CrewConfig
from crews.config.requirements import get_requirements


def build_task_form_context(config: CrewConfig) -> dict[str, Any]:
    input_names = set(config.spec.inputs).union(*(get_requirements(config, key).inputs for key in config.handles))
    return {
        "destinations": list_destination_choices(config),
        "bound_paths": list_bound_attribute_paths(config),
        "inputs": [(name, config.spec.inputs.get(name)) for name in sorted(input_names)],
    }


@require_POST
def create_task_view(request: HttpRequest, slug: str) -> HttpResponse:
    actor = get_request_actor(request)
    crew = get_visible_crew(actor, slug)
    submission = NewTaskForm(request.POST, crew.config).parse()
    if submission.attributes or submission.requester is not None:
        # These choose whose account and memory the agents use. A submitter in a browser is the requester, so
        # they can't assert an identity as a server with an API key can.
        actor.require_permission("operate", crew.slug)
    idempotency_key = request.POST.get("key", "").strip() or None
    (task_id,) = submit_tasks(crew, actor, [submission], idempotency_key, uploads=parse_uploads(request.FILES))
    return render_message("Card added.", reverse("task", args=[task_id]))
