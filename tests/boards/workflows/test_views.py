import re

from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.model import build_tool_call, build_verdict_reply, reply_by_turn

STAGES = {
    "draft": {"agent": "general", "task": "Write about {topic}.", "output_file": "out/{topic}.md"},
    "review": {"agent": "technical", "task": "Check it.", "reviews": "draft"},
    "sign": {"agent": "person", "task": "Sign it."},
    "send": {"agent": "general", "task": "Send it.", "after": ["draft", "sign"]},
}


def parse_stage_states(page):
    return dict(re.findall(r'data-stage="(\w+)" data-state="(\w*)"', page))


def test_workflow_diagram_is_shown_for_the_crew_and_updates_on_the_task_page(app, model, people):
    app.apply_crew(workflows={"news": {"handles": "Announcements.", "stages": STAGES}})
    model.set_replies(general="The news.", technical=build_verdict_reply(True))
    admin = people()
    assert list(parse_stage_states(admin.get("/crews/support/agents/"))) == list(STAGES)
    assert 'name="inputs.topic"' in admin.get("/crews/support/")
    link = admin.post("/crews/support/cards/", to="news", **{"inputs.topic": "prices"})["link"]
    task = app.wait_for_task(
        {"id": link.split("/")[2]}, lambda task: (task["reason"] or {}).get("code") == "subtask_waits"
    )

    assert parse_stage_states(admin.get(link)) == {
        "draft": "done",
        "review": "done",
        "sign": "waiting",
        "send": "pending",
    }
    board = admin.get("/crews/support/?show=attention")
    assert board.count('class="tile"') == 1
    assert "2 of 4 done" in board
    file = admin.http.get(f"{link}file/?name=prices.md")
    assert (file.text, file.headers["content-disposition"]) == ("The news.", 'attachment; filename="prices.md"')
    admin.get(f"{link}file/?name=other.md", expect=404)

    socket = admin.open_socket(f"/live{link}")
    admin.post("/commands/resolve/", card=task["subtasks"][-1], answer="Signed.")
    while set(parse_stage_states(socket.recv(20).replace("\\", "")).values()) != {"done"}:
        pass


def test_subtasks_approval_is_decided_on_the_parent(app, model, shop, people):
    app.apply_crew()
    model.set_replies(
        general=reply_by_turn(
            build_tool_call("create_subtasks", subtasks=[{"agent": "billing", "message": "Refund."}]), "All done."
        ),
        billing=reply_by_turn(build_tool_call("issue_refund", invoice="I-7", amount=99), "Refunded."),
    )
    task, admin = app.submit_task(to="general", attributes=CUSTOMER_ATTRIBUTES), people()
    app.wait_for_task(task, lambda task: (task["reason"] or {}).get("code") == "subtask_waits")
    page = admin.get(f"/cards/{task['id']}/")
    assert "Billing Agent wants to call" in page
    expected_counts = {
        "agent=billing": 1,
        "agent=billing&show=attention": 1,
        "agent=billing&show=running": 0,
        "agent=technical": 0,
    }
    assert {
        query: admin.get(f"/crews/support/?{query}").count('class="tile"') for query in expected_counts
    } == expected_counts
    admin.post(re.search(r"/approvals/[\w-]+/approve/", page)[0])
    app.wait_for_task(task, answer="All done.")
    page = admin.get(f"/cards/{task['id']}/")
    assert "Went through" in page
    assert admin.get("/crews/support/?agent=billing").count('class="tile"') == 1
    assert f"<dt>Model calls</dt><dd>{len(model.requests)}</dd>" in page
    assert len(shop.writes) == 1


def test_requester_reads_the_conversation_and_replies_but_never_sees_a_note(app, model, people):
    app.apply_crew()
    model.set_replies(general=[build_tool_call("ask_requester", question="Which invoice?"), "Here it is."])
    submitter = people("submitter")
    link = submitter.post("/crews/support/cards/", message="Send my invoice.", to="general")["link"]
    task = app.wait_until_finished_or_blocked({"id": link.split("/")[2]})
    people("operator").post("/commands/note/", card=task["id"], note="A difficult customer.")
    submitter.post("/commands/note/", expect=403, card=task["id"], note="Hello.")
    submitter.post("/commands/reply/", card=task["id"], message="The March one.")
    app.wait_for_task(task, status="resolved")

    page, messages = submitter.get(link), ["Send my invoice.", "Which invoice?", "The March one.", "Here it is."]
    assert re.findall("|".join(map(re.escape, messages)), page) == messages
    assert "difficult" not in page
