import json
import sys
from collections import Counter

import pytest
from django.test import override_settings

from boards.cards.models.board import Board
from boards.engine.commit.writer import writer
from boards.maintenance.models import Installation
from boards.monitoring.model_checks import check_embedder
from tests.boards.notifications.conftest import use_mail_server
from tests.support.loopback import build_status_response, find_free_port

TOOLS_WITH_SECRET = {"get_account": {"http": {"headers": {"Authorization": "Bearer ${SHOP_TOKEN}"}}}}


@pytest.fixture
def list_problems(crewboard):
    def list_problems():
        result = crewboard("doctor", "--json")
        report = json.loads(result.out)
        problems = [finding for finding in report["findings"] if finding["status"] == "problem"]
        assert (result.status, report["ok"]) == ((1, False) if problems else (0, True))
        return [f"{finding['check']}: {finding['message']} {finding['fix']}" for finding in problems]

    return list_problems


def test_healthy_installation_passes_with_a_short_test_of_each_model_and_nothing_sent(app, model, mailbox, crewboard):
    app.put("secrets/SHOP_TOKEN/", {"value": "a-secret-value"})
    app.apply_crew(tools=TOOLS_WITH_SECRET, notify={"leads": {"email": ["leads@example.com"]}})
    result = crewboard("doctor")
    checks = {line.split()[1] for line in result.out.splitlines() if line.startswith("ok")}
    assert checks == {
        "database",
        "broker",
        "workers",
        "counters",
        "models",
        "embedding",
        "secrets",
        "channels",
        "deliveries",
    }
    assert Counter(request.model for request in model.requests) == {
        "billing": 2,
        "general": 2,
        "router": 1,
        "technical": 2,
    }
    assert (result.status, mailbox, "a-secret-value" in result.out) == (0, [], False)


def test_each_problem_is_reported_with_its_fix(app, model, list_problems, tmp_path):
    app.apply_crew(tools=TOOLS_WITH_SECRET, notify={"leads": {"email": ["leads@example.com"]}})
    model.set_replies(billing=build_status_response(401))
    app.stop_worker()
    app.submit_task()
    with override_settings(CREWBOARD_EMBEDDING_MODEL=str(tmp_path)):
        workers, models, embedding, secrets, channels = list_problems()
    assert "Start" in workers
    assert models == "models: The key for openai/billing was refused. Check OPENAI_API_KEY."
    assert "no tokenizer.json" in embedding
    assert secrets.endswith("is not set. Run `crewboard secret set SHOP_TOKEN`.")
    assert channels.endswith("Set EMAIL_URL.")


def test_mail_server_slack_token_and_failing_webhook_are_reported(app, receiver, deliver, list_problems):
    app.put("secrets/SLACK/", {"value": "xoxb-revoked"})
    app.apply_crew(notify={"leads": {"slack": {"token": "${SLACK}", "channel": "C1"}, "events": ["budget"]}})
    app.post("webhooks/", {"url": receiver.url, "events": ["submitted"]})
    receiver.replies = [build_status_response(500), '{"ok": false, "error": "token_revoked"}']
    app.submit_and_wait(to="person")
    deliver()
    with override_settings(CREWBOARD_SLACK_API=receiver.url), use_mail_server(find_free_port()):
        mail, slack, deliveries = list_problems()
    assert "ConnectionRefusedError" in mail
    assert "token_revoked" in slack
    assert "To the webhook at 127.0.0.1, 1 waiting to be tried again: It answered 500." in deliveries


def test_key_that_was_set_in_the_browser_is_the_one_tried(app, receiver, list_problems, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", receiver.url)
    monkeypatch.delenv("OPENAI_API_KEY")
    app.put("secrets/OPENAI_API_KEY/", {"value": "from-the-browser"})
    app.apply_crew()
    list_problems()
    authorization_headers = {
        value for headers, _ in receiver.received for name, value in headers.items() if name.lower() == "authorization"
    }
    assert authorization_headers == {"Bearer from-the-browser"}


def test_database_of_another_key_is_reported(db, list_problems):
    Installation.objects.update_or_create(id=1, defaults={"key_fingerprint": "another"})
    (database,) = list_problems()
    assert "CREWBOARD_SECRET_KEY" in database


def test_servers_that_are_down_are_both_reported_without_a_traceback(installation):
    installation.environment["DATABASE_URL"] = (
        f"postgresql://crewboard:a-password@127.0.0.1:{find_free_port()}/crewboard"
    )
    installation.environment["REDIS_URL"] = f"redis://127.0.0.1:{find_free_port()}"
    result = installation.run_command("doctor", check=False)
    assert (result.returncode, result.stderr.strip()) == (1, "Something is wrong with: database, broker.")
    assert ("check DATABASE_URL" in result.stdout, "a-password" in result.stdout) == (True, False)


def test_python_with_no_onnxruntime_gets_a_warning_with_a_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with override_settings(CREWBOARD_EMBEDDING_MODEL="some/model"):
        (finding,) = check_embedder([])
    assert (finding.status, "Python" in finding.fix) == ("warning", True)


def test_wrong_counters_are_named_and_repaired_so_that_blocked_tasks_start(app, crewboard):
    app.apply_crew(agents={"general": {"max_concurrent_tasks": 1}})
    app.submit_and_wait(to="general")

    def corrupt_counters(board):
        board.adjust_counters(["slots:general", "column:done"], 1)
        board.state.reserved = 5

    writer.commit_board_action(Board.objects.get().pk, corrupt_counters)
    blocked_task = app.submit_task(to="general")

    assert "were wrong, and are repaired: column:done, reserved, slots:general." in crewboard("doctor").out
    app.wait_for_task(blocked_task, status="resolved")
    assert "Each board's counters match its cards." in crewboard("doctor").out
