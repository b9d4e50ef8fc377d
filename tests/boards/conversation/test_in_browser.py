"""The card page's thread and composer."""

import pytest
from playwright.sync_api import expect

from boards.conversation.models import Mention
from tests.support.browser import find_accessibility_violations
from tests.support.loopback import wait_until
from tests.support.tasks import BILLING_SUBMISSION, build_refund_call, wait_for_pending_approval

TERMS = {"name": "terms.txt", "mimeType": "text/plain", "buffer": b"Terms."}


@pytest.mark.browser
def test_operator_takes_a_card_from_question_to_answer_at_phone_width(app, model, people):
    app.apply_crew()
    model.set_replies(general="We will send a **new** hinge.")
    app.submit_and_wait("An earlier matter.", to="person", requester="Maria")
    task = app.submit_and_wait("A broken hinge.", to="person", requester="Maria", attributes={"user": {"plan": "Pro"}})
    operator, colleague = people("operator"), people("operator")
    operator.post("/crews/support/saved-replies/new/", expect=302, name="Model", text="{requester}, which model?")
    tab = operator.open_page(f"/cards/{task['id']}/")
    tab.set_viewport_size({"width": 360, "height": 740})
    reply, note = tab.get_by_label("Reply to the requester"), tab.get_by_label("Internal note")
    expect(tab.locator("#requester")).to_contain_text("user.planPro")
    expect(tab.locator("#requester")).to_contain_text("An earlier matter.")
    expect(tab.locator("#history")).to_be_hidden()

    tab.keyboard.press("n")
    tab.keyboard.type("Seen this? @operator2")
    tab.keyboard.press("Enter")
    tab.reload()
    expect(note).to_have_value(f"Seen this? @{colleague.user.email} ")
    assert find_accessibility_violations(tab) == []
    note.press("Control+Enter")
    expect(tab.locator(".from-note")).to_contain_text("Internal note")
    expect(note).to_have_value("")
    assert Mention.objects.get().recipient == colleague.user.email

    for key in ("Escape", "c", "/"):
        tab.keyboard.press(key)
    expect(tab.locator(".reply-choice")).to_be_visible()
    tab.keyboard.press("Enter")
    expect(reply).to_have_value("Maria, which model?")
    tab.get_by_label("Files for the requester").set_input_files(TERMS)
    reply.press("Control+Enter")
    expect(tab.locator(".from-crew").last).to_contain_text("terms.txt")
    expect(reply).to_have_value("")

    reply.fill("Thanks. ")
    assert app.post_task_action(task, "reply", message="The blue one.")["unread"]
    expect(tab.locator(".from-requester")).to_contain_text("The blue one.")
    expect(reply).to_be_focused()
    tab.get_by_role("button", name="Suggest a reply").click()
    app.wait_for_task(task, unread=False)
    tab.get_by_role("button", name="Use as my draft").click()
    expect(reply).to_have_value("Thanks. We will send a **new** hinge.")

    tab.get_by_label("Add a tag").fill("Hinges")
    tab.keyboard.press("Enter")
    expect(tab.get_by_label("Remove the tag hinges")).to_be_visible()
    for key in ("Escape", "s", "Enter"):
        tab.keyboard.press(key)
    tab.get_by_role("button", name="End the snooze").click()
    expect(tab.locator("#wake-form")).to_have_count(0)
    assert find_accessibility_violations(tab) == []
    assert tab.evaluate("document.documentElement.scrollWidth") == 360

    reply.press("Control+Shift+Enter")
    expect(tab.locator("#outcome strong")).to_have_text("new")
    expect(tab.get_by_role("button", name="Send and keep open")).to_be_disabled()
    wait_until(lambda: tab.evaluate("localStorage.length") == 0)


@pytest.mark.browser
def test_text_typed_beside_a_withdrawn_approval_becomes_the_draft_of_a_note(app, model, people):
    app.apply_crew()
    model.set_replies(billing=[build_refund_call(90), "Left as it is."])
    task = app.submit_task(**BILLING_SUBMISSION)
    wait_for_pending_approval(app, task)
    tab = people("operator").open_page(f"/cards/{task['id']}/")
    tab.get_by_label("Note (optional)").fill("Finance says no.")
    app.post_task_action(task, "reply", message="Never mind.")
    expect(tab.locator("#conversation")).to_contain_text("was withdrawn, because the requester replied")
    expect(tab.get_by_label("Internal note")).to_have_value("Finance says no.")
    expect(tab.get_by_label("Internal note")).to_be_focused()


def test_reversed_mark_is_on_the_old_answer_and_not_on_its_correction(app, people):
    app.apply_crew()
    task = app.submit_and_wait(to="general")
    app.post_task_action(task, "reopen")
    app.wait_for_task(task, status="resolved")
    viewer = people("viewer")
    thread, _, answer = viewer.get(f"/cards/{task['id']}/").partition('id="outcome"')
    assert ("Reversed" in thread, "Reversed" in answer) == (True, False)
    assert "Reversed" not in viewer.get("/crews/support/").partition('class="tile"')[2].partition("</li>")[0]
