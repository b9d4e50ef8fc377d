"""The page that replays past tasks under an edited copy of the crew file."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from boards.builder.views.layout import render_crew_file
from boards.evaluations.forms import ReplayForm
from boards.evaluations.replay.services import replay_tasks
from crews.common.shortcuts import get_crew_for_request
from crews.config.document import parse_yaml_document
from crews.config.selectors import get_latest_version


def render_replay_page(request: HttpRequest, slug: str) -> HttpResponse:
    actor, crew = get_crew_for_request(request, slug, "operate" if request.method == "POST" else "read")
    if request.method != "POST":
        file = render_crew_file(request, crew, get_latest_version(crew))
        return render(request, "evaluations/replay.html", {"crew": crew, "file": file})
    document = parse_yaml_document(request.POST.get("file", "").encode())
    replay = replay_tasks(crew, actor, document, ReplayForm(request.POST).parse())
    return render(request, "evaluations/replay_results.html", {"crew": crew, "replay": replay})
