from datetime import timedelta
from pathlib import Path

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from boards.engine.models import Lease
from boards.monitoring.prometheus import GAUGES, render_prometheus_metrics
from crews.accounts.actor import CLI_ACTOR
from tests.support.loopback import BlockedResponse, build_status_response, wait_until


def scrape_metrics(api):
    families = text_string_to_metric_families(api.http.get(f"{api.url}/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return {
        (sample.name.removeprefix("crewboard_"), *sorted(sample.labels.values())): sample.value for sample in samples
    }


def test_metrics_and_status_follow_the_tasks_and_the_worker(app, model):
    app.apply_crew(agents={"billing": {"max_concurrent_tasks": 2}})
    app.submit_and_wait(to="general")
    app.submit_and_wait(to="person")
    model.set_replies(billing=(blocked_response := BlockedResponse("Done.")))
    app.submit_tasks([{"message": "Help.", "to": "billing"}] * 5)
    wait_until(lambda: blocked_response.waiter_count == 2)
    expected = {("workers",): 1, ("cards", "resolved", "support"): 1, ("cards_waiting", "person", "support"): 1}
    expected |= {("queue_depth", "billing", "support"): 3, ("slots_in_use", "billing", "support"): 2}
    expected |= {("requests_24h", "support"): 1, ("sla_attainment_24h", "support"): 1}
    expected |= {("unaided_rate_24h", "support"): 0.5, ("requests_overdue", "support"): 0}
    assert scrape_metrics(app).items() >= expected.items()
    assert [(worker["state"], worker["cards"]) for worker in app.get("status/")["workers"]] == [("working", 2)]
    blocked_response.release()


def test_scrape_shows_only_the_crews_that_its_key_may_read(app):
    app.apply_crew()
    app.apply_crew(crew="sales", model="openai/sales")
    assert "sales" in str(scrape_metrics(app))
    assert "sales" not in str(scrape_metrics(app.create_client("viewer", "support")))
    assert "viewer" in app.create_client("submitter").http.get(f"{app.url}/metrics").json()["detail"]
    assert app.http.get(f"{app.url}/metrics", headers={"Authorization": ""}).status_code == 401


def test_scrape_matches_the_dashboard_with_a_constant_query_count(app):
    def capture_queries_after_adding(*crews):
        for crew in crews:
            app.apply_crew(crew=crew)
            app.submit_and_wait(to="general", crew=crew)
        render_prometheus_metrics(CLI_ACTOR)
        with CaptureQueriesContext(connection) as queries:
            render_prometheus_metrics(CLI_ACTOR)
        return [query["sql"] for query in queries]

    one_crew_queries, three_crew_queries = (
        capture_queries_after_adding("support"),
        capture_queries_after_adding("sales", "legal"),
    )
    assert 0 < len(one_crew_queries) == len(three_crew_queries)
    assert not [query for query in three_crew_queries if "boards_task" in query]
    dashboard_metrics, samples = app.get("crews/sales/metrics/?period=24h"), scrape_metrics(app)
    assert samples["resolution_seconds_24h", "95", "sales"] == dashboard_metrics["resolution_time"]["p95"]
    for name in ("requests", "sla_attainment", "unaided_rate"):
        assert samples[f"{name}_24h", "sales"] == dashboard_metrics[name] == 1


def test_provider_that_is_down_and_a_failing_receiver_are_shown(app, model, people, receiver, deliver):
    app.apply_crew()
    app.post("webhooks/", {"url": receiver.url, "events": ["submitted"]})
    receiver.replies = [build_status_response(410)]
    model.set_replies(billing=build_status_response(401))
    app.wait_for_task(app.submit_task(to="billing"), lambda task: (task["reason"] or {}).get("code") == "provider_down")
    expected = {("model_up", "openai/billing"): 0, ("model_up", "openai/general"): 1, ("deliveries_pending",): 1}
    assert scrape_metrics(app).items() >= expected.items()
    assert "The key for openai/billing was refused" in people().get("/status/")
    deliver()
    assert app.get("status/")["outbox"] == {
        "pending": 0,
        "oldest_pending_at": None,
        "failed": 1,
        "disabled_webhooks": 1,
    }


def test_board_says_when_no_worker_is_alive(app, people):
    app.apply_crew()
    viewer = people("viewer")
    assert "No worker is alive" not in viewer.get("/crews/support/")
    app.stop_worker()
    Lease.objects.create(
        worker=1, name="frozen:1", expires_at=timezone.now() - timedelta(seconds=1), is_accepting_tasks=True
    )
    assert "No worker is alive" in viewer.get("/crews/support/")
    assert (scrape_metrics(app)[("workers",)], app.get("status/")["workers"][0]["state"]) == (0, "lost")


def test_every_metric_is_documented():
    manual = (Path(__file__).parents[3] / "docs/operations.md").read_text()
    assert [name for name in GAUGES if f"`crewboard_{name}`" not in manual] == []
