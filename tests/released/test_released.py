"""What users stored with each released version opens whole. `make.py` says what a fixture holds."""

import json
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from tests.released.visit import PASSWORD, SHOP_PORT, SHOP_TOKEN, send_form
from tests.support.api import ApiClient
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.model import build_tool_call
from tests.support.shop import Shop

FIXTURES = sorted(path.parent for path in Path(__file__).parent.glob("*/record.json"))
each_version = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)


@pytest.fixture
def old_shop():
    with FileLock(Path(tempfile.gettempdir()) / "crewboard-shop-port.lock"), closing(Shop(SHOP_PORT)) as shop:
        yield shop


def as_then(now, then):
    """Without the fields that later versions have added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_then(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list):
        return [*map(as_then, now, then, strict=False), *now[len(then) :]]
    return now


def assert_whole(api, record, but=()):
    for path, then in record["replies"].items():
        if not any(changed in path for changed in but):
            then = {name: value for name, value in then.items() if name != "next"}  # which holds the server's port
            assert as_then(api.get(path), then) == then, path
    audit = api.get("audit/?limit=100")["results"][-len(record["audit"]) :]
    assert as_then(audit, record["audit"]) == record["audit"]

    cards = {name: {"id": card} for name, card in record["cards"].items()}
    (attachment,) = api.get_task(cards["with_attachment"])["conversation"][0]["attachments"]
    assert api.http.get(api.url + attachment["url"]).text == "Attached words."
    assert [card["id"] for card in api.get("tasks/?q=zeppelin")["results"]] == [cards["refunded"]["id"]]
    assert ApiClient(api.url, record["token"]).get_task(cards["queued"])["message"] == "For a paused agent."
    with closing(send_form(api.url, "/sign-in/", username="lead@example.com", password=PASSWORD)) as browser:
        for page in ("/inbox/", "/crews/support/dashboard/", *(f"/cards/{card['id']}/" for card in cards.values())):
            assert browser.get(page).status_code == 200, page
    return cards


@each_version
def test_data_folder_opens_whole_and_each_unfinished_card_goes_on(fixture, installation, model, old_shop):
    record = json.loads((fixture / "record.json").read_text())
    zipfile.ZipFile(fixture / "home.zip").extractall(installation.directory)
    reading = installation.start_server("--no-worker")
    cards = assert_whole(ApiClient(reading.url, record["key"]), record)
    reading.terminate()
    reading.wait()

    api = ApiClient(installation.start_server().url, record["key"])
    (approval,) = api.list_task_items(cards["awaiting_approval"], "approvals")
    (in_doubt,) = api.list_task_items(cards["write_in_doubt"], "writes")
    api.post(f"approvals/{approval['id']}/approve/")
    api.post_task_action(cards["write_in_doubt"], f"writes/{in_doubt['id']}/settle", happened=True)
    api.post_task_action(cards["awaiting_reply"], "reply", message="Invoice 7.")
    api.post_task_action(cards["escalated"], "retry")
    api.post_task_action({"id": api.get_task(cards["workflow"])["subtasks"][-1]}, "resolve", answer="Signed.")
    api.post("crews/support/agents/technical/resume/")

    for name in ("awaiting_approval", "write_in_doubt", "awaiting_reply", "escalated", "running"):
        api.wait_for_task(cards[name], answer="An answer from billing.", timeout=120)
    api.wait_for_task(cards["workflow"], answer="Signed.")
    api.wait_for_task(cards["queued"], answer="An answer from technical.")
    sent = [(request.body, request.headers["Authorization"]) for request in old_shop.received]
    assert sent == [({"invoice": "I-3", "amount": 80}, f"Bearer {SHOP_TOKEN}")]
    assert api.post("crews/support/route/", {"message": "about my invoice"})["by"] == "learned"

    model.set_replies(billing=[build_tool_call("search_knowledge", query="zeppelin"), "Done."])
    api.submit_and_wait(
        "How do I pay? By cheque?", to="billing", attributes=CUSTOMER_ATTRIBUTES, requester="customer-1"
    )
    assert all(kept in model.get_requests("billing")[-1].text for kept in ("Pays by cheque.", "within 30 days"))


@each_version
def test_backup_restores_whole_on_postgresql(fixture, cluster, tmp_path):
    record = json.loads((fixture / "record.json").read_text())
    old_key = zipfile.ZipFile(fixture / "home.zip").read("home/secret_key").decode()
    cluster.environment["CREWBOARD_SECRET_KEY"] = old_key
    cluster.run_command("restore", fixture / "backup.zip")

    # A restore interrupts these, and says so on them.
    interrupted = ["approvals/", *(record["cards"][name] for name in ("awaiting_approval", "running", "queued"))]
    assert_whole(ApiClient(cluster.start_server("--no-worker").url, record["key"]), record, but=interrupted)
