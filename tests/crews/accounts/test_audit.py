"""The audit log records each change, and is append-only."""

import pytest
from django.db import IntegrityError
from django.test import override_settings

from crews.accounts.actor import CLI_ACTOR
from crews.accounts.audit import AuditEntry, AuditKind, record_audit_entry
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.model import build_tool_call, reply_by_turn


def list_audit_lines(app, query=""):
    return [f"{entry['actor']} {entry['deed']}" for entry in reversed(app.get(f"audit/?{query}")["results"])]


def test_each_kind_of_change_is_recorded_with_its_actor_and_no_secret(app, people, crewboard):
    app.apply_crew()
    app.apply_crew(name="Help")
    people().post("/writes/off/")
    app.post("crews/support/agents/billing/pause/")
    app.put("secrets/SHOP_TOKEN/", {"value": "a-secret-value"})
    app.send_request("DELETE", "secrets/UNKNOWN/", expect=404)
    with override_settings(CREWBOARD_PRIVATE_WEBHOOKS=True):
        webhook = app.post("webhooks/", {"url": f"{app.shop.url}/a-secret-path"})
    app.send_request("DELETE", f"webhooks/{webhook['id']}/")
    app.put(f"people/{people('viewer').user.email}/", {"roles": {"support": "operator"}, "active": False})
    app.post("invitations/", {"email": "new@example.com"})
    assert list_audit_lines(app) == [
        "the command line created the key admin, as admin on every crew",
        "the command line created the crew",
        "the command line saved version 2",
        "admin1@example.com switched writes off",
        "admin paused the agent billing",
        "admin set the secret SHOP_TOKEN",
        "admin added a webhook to 127.0.0.1",
        "admin removed a webhook to 127.0.0.1",
        "admin changed viewer2@example.com from viewer on every crew to operator on support",
        "admin deactivated viewer2@example.com",
        "admin invited new@example.com, as viewer on every crew",
    ]
    assert list_audit_lines(app, "kind=switch&crew=support") == ["admin paused the agent billing"]
    assert crewboard("audit", "--json").json == app.get("audit/")["results"]


def test_approval_is_recorded_once_without_any_text_from_the_task(app, model):
    app.apply_crew()
    model.set_replies(billing=reply_by_turn(build_tool_call("issue_refund", invoice="PRIVATE", amount=120), "PRIVATE"))
    task = app.submit_and_wait("PRIVATE", to="billing", attributes=CUSTOMER_ATTRIBUTES, requester="PRIVATE")
    (approval,) = app.list_task_items(task, "approvals")
    app.create_client("viewer").post(f"approvals/{approval['id']}/approve/", expect=403)
    for _ in range(2):
        app.post(f"approvals/{approval['id']}/approve/", {"note": "PRIVATE"})
    assert list_audit_lines(app, "kind=approval") == ["admin approved the call to issue_refund"]
    assert str(AuditEntry.objects.get(crew="support", kind="approval").card) == task["id"]
    assert "PRIVATE" not in str(list(AuditEntry.objects.values()))


def test_entry_can_be_neither_changed_nor_deleted(db):
    record_audit_entry(CLI_ACTOR, AuditKind.SWITCH, "paused all work")
    entries = AuditEntry.objects.all()
    entry = AuditEntry.objects.get()
    entry.description = "did nothing"
    for change in (entry.save, entry.delete, entries.delete, lambda: entries.update(description="")):
        with pytest.raises((TypeError, IntegrityError)):
            change()
    assert AuditEntry.objects.get().description == "paused all work"


def test_audit_page_paginates_without_skipping_entries(app, people):
    for number in range(3):
        record_audit_entry(CLI_ACTOR, AuditKind.SECRET, f"set <{number}>")
    cursor = AuditEntry.objects.get(description="set <1>").pk
    first, second = (people().get(f"/audit/?kind=secret&limit=2&before={before}") for before in ("", cursor))
    assert [f"set &lt;{number}&gt;" in page for page in (first, second) for number in (2, 1, 0)] == [1, 1, 0, 0, 0, 1]
    assert (f"before={cursor}" in first, "Older" in second) == (True, False)
