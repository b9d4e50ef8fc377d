"""REST operations that mirror an action on a page."""

from datetime import timedelta

from django.utils import timezone

from boards.cards.models.task import Task
from tests.boards.reporting.routing.conftest import routing_crew  # noqa: F401
from tests.support.api import ApiClient
from tests.support.loopback import build_status_response
from tests.support.model import build_classifier_reply

REFUND = "please refund my invoice payment"


def test_skipped_task_leaves_the_labelling_queue(app, model):
    app.apply_crew()
    model.set_replies(router=build_classifier_reply("general"))
    task = app.submit_and_wait("Hello.")
    assert app.get("crews/support/label-queue/")["results"] == [{"task": task["id"], "went_to": "general"}]
    assert app.http.post(f"tasks/{task['id']}/label/skip/").status_code == 204
    assert app.get("crews/support/label-queue/")["results"] == []


def test_confirmed_examples_are_used_again(app, routing_crew):  # noqa: F811
    routing_crew.train_router()
    routing_crew.apply_crew(agents={"billing": {"handles": "Invoices & refunds."}})
    assert app.get("crews/support/routing/")["state"] == "crew_changed"
    assert app.http.post("crews/support/examples/vouch/").status_code == 204
    routing_crew.collect_labels_and_refit()
    assert routing_crew.route_message(REFUND)["by"] == "learned"


def test_imported_project_is_a_crew_file_that_can_be_put(app):
    files = {
        "agents.yaml": "writer: {role: Writer, goal: Write., backstory: Brief.}",
        "tasks.yaml": "draft: {description: Draft it., expected_output: A draft., agent: writer}",
    }
    imported = app.post("imports/crewai/", {"files": files, "crew": "blog"})
    assert app.get("crews/")["results"] == []
    assert app.http.put("crews/blog/", json=imported["document"]).is_success
    app.post("imports/crewai/", {"files": {}}, expect=400)


def test_model_test_reports_a_rejected_key(app, model):
    assert app.post("models/test/", {"model": "openai/scripted"})["status"] == "ok"
    model.set_replies(scripted=build_status_response(401))
    finding = app.post("models/test/", {"model": "openai/scripted"})
    assert (finding["status"], "key" in str(finding).lower()) == ("problem", True)


def test_token_expires_30_days_after_its_task_finishes(app):
    app.apply_crew()
    task = app.submit_task(to="general")
    app.wait_for_task(task, status="resolved")
    for days, expected in ((29, 200), (31, 404)):
        Task.objects.update(finished_at=timezone.now() - timedelta(days))
        assert ApiClient(app.url, task["token"]).http.get(f"tasks/{task['id']}/").status_code == expected
