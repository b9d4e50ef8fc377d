"""Makes this version's fixture: `python -m tests.released.make`. Once a version is released, its folder never changes.

It holds a data folder whose server was killed in mid-work, a backup of it, and what REST said of each thing in them.
"""

import json
import shutil
import tempfile
import tomllib
import zipfile
from contextlib import closing
from pathlib import Path

from tests.released.visit import PASSWORD, SHOP_PORT, SHOP_TOKEN, send_form
from tests.support.crews import CUSTOMER_ATTRIBUTES, build_support_crew
from tests.support.installation import MANAGE_SCRIPT_PATH, Installation
from tests.support.loopback import BlockedResponse, build_status_response, wait_until
from tests.support.model import ScriptedModel, build_classifier_reply, build_tool_call, reply_by_turn
from tests.support.shop import Shop

LESSONS = {
    "billing": ("invoice", "refund", "charge", "receipt", "payment"),
    "technical": ("crash", "timeout", "bug", "outage", "freeze"),
}
OPENINGS = ("about my", "help with a", "there is a", "question on the", "please look at this", "another", "one more")


def crew(shop):
    refunds = {"http": {"headers": {"Authorization": "Bearer ${SHOP_TOKEN}"}}}
    stages = {"draft": {"agent": "general", "task": "Draft it."}, "sign": {"agent": "person", "task": "Sign it."}}
    return build_support_crew(
        shop.url,
        routing={"learn": True, "rules": [{"contains": ["error"], "to": "technical"}]},
        agents={"billing": {"knowledge": ["policies"]}},
        tools={"issue_refund": refunds},
        knowledge={"policies": {}},
        lookups={"my_plan": {"handles": "Which plan am I on?", "tool": "get_account", "answer": "You are on {plan}."}},
        workflows={"letter": {"handles": "Write a letter.", "stages": stages}},
    )


def set_up(api, shop):
    api.put("secrets/SHOP_TOKEN/", {"value": SHOP_TOKEN})
    api.put("crews/support/", crew(shop) | {"name": "First name"})
    api.put("crews/support/", crew(shop))
    policy = ("refunds.md", "# Refunds\n\nA zeppelin is refunded within 30 days.")
    api.post("crews/support/knowledge/policies/documents/", files={"file": policy})
    api.post("webhooks/", {"url": f"{shop.url}/hook", "events": ["rated"]})
    link = api.post("invitations/", {"email": "lead@example.com", "roles": {"*": "admin"}})["link"]
    send_form(api.url, link[link.index("/welcome/") :], password=PASSWORD).close()


def finished_cards(api, model):
    billing = {"to": "billing", "attributes": CUSTOMER_ATTRIBUTES, "requester": "customer-1"}
    handoff = build_tool_call(
        "delegate_task", agent="billing", reason="No bug.", summary="Looked.", data={"invoice": "I-1"}
    )
    parts = [{"agent": "general", "message": f"Part {number}."} for number in (1, 2)]
    model.set_replies(
        router=build_classifier_reply("general"),
        technical=[build_tool_call("get_account"), handoff],
        billing=[
            build_tool_call("search_knowledge", query="zeppelin"),
            build_tool_call("remember", fact="Pays by cheque."),
            build_tool_call("issue_refund", invoice="I-1", amount=20),
            "Refunded 20 €, 請求.",
            build_tool_call("create_subtasks", subtasks=parts),
            "Both parts are done.",
        ],
    )
    refunded = api.submit_and_wait(
        "An error on my zeppelin's invoice.", attributes=CUSTOMER_ATTRIBUTES, requester="customer-1"
    )
    api.post_task_action(refunded, "note", note="Checked.")
    api.post_task_action(refunded, "feedback", rating=5, comment="Quick.")
    attached = api.post(
        "crews/support/tasks/", data={"message": "See this."}, files={"attachments": ("note.txt", "Attached words.")}
    )
    return {
        "refunded": refunded,
        "with_subtasks": api.submit_and_wait("Two things.", **billing),
        "with_attachment": api.wait_until_finished_or_blocked(attached),
        "looked_up": api.submit_and_wait("My plan?", to="my_plan", attributes=CUSTOMER_ATTRIBUTES),
        "cancelled": api.post_task_action(api.submit_and_wait("For a person.", to="person"), "cancel"),
    }


def teach_and_evaluate(api):
    examples = [
        {"text": f"{opening} {word}{ending}", "agent": agent}
        for agent, words in LESSONS.items()
        for word in words
        for opening in OPENINGS
        for ending in ("", " today", " again")
    ]
    api.post("crews/support/examples/", {"examples": examples})
    wait_until(lambda: api.post("crews/support/route/", {"message": "about my invoice"})["by"] == "learned", 300)
    cases = [{"message": "Hello.", "to": "general", "expect": {"contains": "answer"}}]
    case_set = api.post("crews/support/case-sets/", {"name": "smoke", "cases": cases})
    run = api.post(f"crews/support/case-sets/{case_set['id']}/run/", {})
    wait_until(lambda: api.get(f"crews/support/evaluations/{run['id']}/")["status"] != "running", 300)


def open_cards(api, model, shop):
    """One in each state that a later version must be able to go on from."""
    cards = {"workflow": api.submit_task("A letter.", to="letter")}
    api.wait_for_task(cards["workflow"], lambda card: card["reason"] and card["reason"]["code"] == "subtask_waits")
    shop.set_replies(POST=build_status_response(500))
    for name, reply in {
        "write_in_doubt": build_tool_call("issue_refund", invoice="I-2", amount=30),
        "awaiting_approval": build_tool_call("issue_refund", invoice="I-3", amount=80),
        "awaiting_reply": build_tool_call("ask_requester", question="Which invoice?"),
        "escalated": build_tool_call("escalate", reason="Beyond me.", summary="Help."),
    }.items():
        model.set_replies(billing=reply)
        cards[name] = api.submit_and_wait(f"The card that is {name}.", to="billing", attributes=CUSTOMER_ATTRIBUTES)
    model.set_replies(billing=reply_by_turn(build_tool_call("get_account"), held := BlockedResponse("Never sent.")))
    cards["running"] = api.submit_task("Killed in mid-run.", to="billing", attributes=CUSTOMER_ATTRIBUTES)
    wait_until(lambda: held.waiter_count)
    api.post("crews/support/agents/technical/pause/")
    return cards | {"queued": api.submit_task("For a paused agent.", to="technical")}


def replies_of(api):
    paths = ["crews/support/", "crews/support/versions/", "crews/support/versions/1/", "crews/support/case-sets/"]
    paths += ["crews/support/examples/?limit=20", "crews/support/memories/?requester=customer-1"]
    paths += ["crews/support/knowledge/policies/documents/", "crews/support/knowledge/policies/search/?q=zeppelin"]
    paths += ["secrets/", "webhooks/", "people/", "approvals/"]
    paths += [f"crews/support/evaluations/{each['id']}/" for each in api.get("crews/support/evaluations/")["results"]]
    for card in api.get("tasks/?limit=100")["results"]:
        paths += [f"tasks/{card['id']}/{part}" for part in ("", "events/", "steps/", "writes/")]
    return {path: api.get(path) for path in paths}


def make(fixture, folder):
    with closing(ScriptedModel()) as model, closing(Shop(SHOP_PORT)) as shop:
        settings = {"CREWBOARD_EMBEDDING_MODEL": "none", "CREWBOARD_PRIVATE_WEBHOOKS": "true"}
        settings |= {"CREWBOARD_LEASE_SECONDS": "120", "CREWBOARD_RATE_LIMIT": "1000000"}
        with closing(Installation(folder, **model.environment, **settings)) as installation:
            api = installation.api(server := installation.start_server())
            set_up(api, shop)
            cards = finished_cards(api, model)
            teach_and_evaluate(api)
            cards |= open_cards(api, model, shop)
            record = {"key": api.key, "cards": {name: card["id"] for name, card in cards.items()}}
            record |= {"token": cards["queued"]["token"], "audit": api.get("audit/?limit=100")["results"]}
            record |= {"replies": replies_of(api)}
            server.kill()
            server.wait()
            shutil.rmtree(fixture, ignore_errors=True)
            fixture.mkdir()
            installation.run_command("backup", fixture / "backup.zip")
    with zipfile.ZipFile(fixture / "home.zip", "w", zipfile.ZIP_LZMA) as archive:
        for path in sorted((folder / "home").rglob("*")):
            archive.write(path, path.relative_to(folder))
    (fixture / "record.json").write_text(json.dumps(record, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    version = tomllib.loads(MANAGE_SCRIPT_PATH.with_name("pyproject.toml").read_text())["project"]["version"]
    with tempfile.TemporaryDirectory(prefix="crewboard-") as scratch:
        make(Path(__file__).with_name(version), Path(scratch))
