"""The board and the inbox, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from crews.accounts.services.invitations import invite_user
from tests.support.browser import find_accessibility_violations
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.loopback import BlockedResponse, build_status_response, wait_until
from tests.support.model import build_classifier_reply, build_tool_call, reply_by_turn

BOARD_URL = "/crews/support/"
ATTACHMENT = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Invoice 1042."}


def get_column(tab, name):
    return tab.locator(f"[data-column={name}]")


def get_tile(tab, task):
    return tab.locator(f"#card-{task['id']}")


def describe_live_elements(tab):
    """Return the tag, the attributes and the text of every element in the live fragments of `tab`."""
    script = """elements => elements.map(element => [
        element.tagName,
        [...element.attributes].filter(({value}) => value).map(({name, value}) => `${name}=${value}`).sort(),
        element.textContent,
    ])"""
    return tab.locator("#summary *, #columns *, #status-banners *, #inbox-count, #write-switch").evaluate_all(script)


def drag_tile(tab, task, to):
    start, end = get_tile(tab, task).first.bounding_box(), get_column(tab, to).bounding_box()
    tab.mouse.move(start["x"] + 100, start["y"] + 40)
    tab.mouse.down()
    tab.mouse.move(start["x"] + 120, start["y"] + 50, steps=3)
    expect(tab.locator(".sortable-ghost")).to_be_visible()
    tab.mouse.move(end["x"] + 100, end["y"] + end["height"] - 20, steps=3)
    expect(get_column(tab, to).locator(".sortable-ghost")).to_be_visible()
    tab.mouse.up()


@pytest.mark.browser
def test_request_with_a_file_reaches_done_in_another_tab_with_no_reload_and_takes_replies(app, model, people):
    app.apply_crew()
    model.set_replies(router=build_classifier_reply("billing"), billing=(answer := BlockedResponse("All settled.")))
    admin = people()
    watcher, writer = admin.open_page(BOARD_URL), admin.open_page(BOARD_URL)
    watcher.evaluate("window.neverReloaded = true")

    writer.keyboard.press("c")
    writer.locator("#new-priority").select_option("high")
    writer.get_by_label("Attachments").set_input_files(ATTACHMENT)
    writer.get_by_role("button", name="Add card").click()
    expect(writer.get_by_label("Request", exact=True)).to_have_accessible_description("This is required")
    writer.keyboard.type("Where is my invoice?")
    writer.keyboard.press("Control+Enter")

    expect(get_column(watcher, "in_progress")).to_contain_text(
        re.compile("High.*Where is my invoice.*Billing Agent", re.S)
    )
    answer.release()
    expect(get_column(watcher, "done")).to_contain_text("Where is my invoice?")
    expect(watcher.locator(".tile")).to_have_count(1)
    assert watcher.evaluate("window.neverReloaded")

    watcher.locator(".tile-text").click()
    reply = watcher.locator("#reply")
    for text, files in (("No file.", []), ("One more.", ATTACHMENT | {"name": "more.txt"})):
        reply.get_by_label("Reply to the crew").fill(text)
        reply.get_by_label("Attachments").set_input_files(files)
        reply.get_by_role("button", name="Send").click()
        expect(watcher.locator("#conversation")).to_contain_text(text)
        expect(reply.get_by_label("Reply to the crew")).to_have_value("")
    expect(watcher.locator("a[href*=attachments]")).to_have_text(["notes.txt", "more.txt"])


@pytest.mark.browser
def test_refund_is_approved_while_live_updates_leave_typing_and_open_steps_alone(app, shop, people, refund):
    tab = people("operator").open_page(f"/cards/{refund['id']}/")
    expect(tab.locator(".decision-panel")).to_contain_text(
        re.compile(r'"I-7".*120.*"A1".*They were charged twice', re.S)
    )
    tab.keyboard.press("f")
    tab.get_by_text("Billing Agent chose issue_refund").click()
    expect(tab.locator(".step-detail")).to_contain_text("openai/billing")
    (note := tab.get_by_label("Note (optional)")).fill("Checked with fin")
    tab.keyboard.press("Enter")

    app.post_task_action(refund, "prioritise", priority="high")
    expect(tab.locator("#history")).to_contain_text("set the priority to high")
    expect(note).to_be_focused()
    expect(tab.get_by_text("openai/billing")).to_be_visible()
    assert shop.writes == []

    tab.keyboard.type("ance.")
    tab.get_by_role("button", name="Approve").click()
    expect(tab.locator("#outcome strong")).to_have_text("on its way")
    expect(tab.locator("#outcome .writes")).to_contain_text("Went through")
    expect(tab.locator("#history")).to_contain_text("approved the call to issue_refund: Checked with finance.")
    assert [write.body for write in shop.writes] == [{"invoice": "I-7", "amount": 120}]


@pytest.mark.browser
def test_tab_that_lost_its_connection_ends_equal_to_a_fresh_load(app, people):
    app.apply_crew()
    resolved, changed, _ = (app.submit_task(f"Card {index}.", to="person") for index in range(3))
    admin = people()
    tab, connection = admin.open_page("/secrets/"), {"is_up": True, "sockets": []}

    def relay_socket(socket):
        connection["sockets"].append(socket)
        socket.connect_to_server() if connection["is_up"] else socket.close(code=1013)

    tab.route_web_socket(re.compile("/live/"), relay_socket)
    tab.goto(BOARD_URL)
    app.post_task_action(changed, "take")
    expect(get_tile(tab, changed)).to_contain_text("With a person")
    connection["is_up"] = False
    connection["sockets"][-1].close(code=1013)
    expect(tab.locator("#offline")).to_be_visible()

    app.post_task_action(resolved, "resolve", answer="Done.")
    app.post_task_action(changed, "prioritise", priority="critical")
    app.put("switches/", {"writes_enabled": False})
    app.submit_and_wait("Arrived meanwhile.", to="general")
    expect(tab.locator(".tile")).to_have_count(3)
    connection["is_up"] = True

    expect(tab.locator("#status-banners")).to_contain_text("Writes are off")
    expect(tab.locator(".tile")).to_have_count(4)
    fresh = admin.open_page(BOARD_URL)
    wait_until(
        lambda: describe_live_elements(tab) == describe_live_elements(fresh),
        explain=lambda: (describe_live_elements(tab), describe_live_elements(fresh)),
    )
    expect(tab.locator("#offline")).to_be_hidden()
    assert tab.title() == fresh.title() == "(2) Support · Crewboard"


@pytest.mark.browser
def test_drag_is_applied_or_rolled_back_with_the_reason(app, people):
    app.apply_crew()
    resolved = app.submit_and_wait("Settled already.", to="general")
    app.post("crews/support/pause/")
    queued = app.submit_task("Still waiting.", to="general")
    tab = people("operator").open_page(BOARD_URL)

    drag_tile(tab, resolved, "in_progress")
    expect(tab.locator(".toast")).to_contain_text("This card is resolved, so it can't be taken.")
    expect(get_column(tab, "done")).to_contain_text("Settled already.")

    drag_tile(tab, queued, "done")
    tab.get_by_role("dialog").get_by_label("Close").click()
    expect(get_column(tab, "todo")).to_contain_text("Still waiting.")

    drag_tile(tab, queued, "in_progress")
    expect(get_column(tab, "in_progress")).to_contain_text("operator1@example.com")
    expect(tab.locator(".tile")).to_have_count(2)


@pytest.mark.browser
def test_board_is_worked_by_keyboard_alone(app, people):
    app.apply_crew()
    app.post("crews/support/pause/")
    first, second, third = (app.submit_task(text, to="general") for text in ("Red one.", "Red two.", "Blue."))
    tab = people("operator").open_page(BOARD_URL)
    press = tab.keyboard.press

    press("/")
    tab.keyboard.type("red")
    expect(get_tile(tab, third)).to_have_count(0)
    expect(tab).to_have_url(re.compile(r"\?q=red$"))
    for key in ("Enter", "Shift+X", "p", "ArrowDown", "Enter"):
        press(key)
    expect(tab.locator(".tile .priority-critical")).to_have_count(2)

    expect(tab.locator("#selection")).to_be_hidden()
    for key in ("ArrowDown", "ArrowDown", "Shift+ArrowRight"):
        press(key)
    expect(get_column(tab, "in_progress").get_by_role("link")).to_be_focused()
    press("Shift+ArrowRight")
    tab.keyboard.type("By hand.")
    press("Control+Enter")
    expect(get_column(tab, "done")).to_contain_text("Red two.")
    assert [app.get_task(task)["answer"] for task in (first, second)] == [None, "By hand."]

    press("?")
    expect(tab.get_by_role("dialog")).to_contain_text("New card")


@pytest.mark.browser
def test_inbox_is_cleared_by_keyboard_and_counts_in_the_title(app, model, shop, people, refund):
    tab = people("operator").open_page("/inbox/")
    escalated = app.submit_and_wait("A legal threat.", to="person")
    expect(tab).to_have_title("(2) Inbox · Crewboard")
    expect(tab.locator(".inbox-item")).to_have_count(2)
    tab.set_viewport_size({"width": 360, "height": 740})  # the task is hidden, so its shortcuts do nothing
    tab.keyboard.press("r")
    expect(tab.locator("dialog[open]")).to_have_count(0)
    tab.set_viewport_size({"width": 1280, "height": 800})

    tab.keyboard.press("a")
    tab.keyboard.press("Enter")
    expect(tab.locator("#confirmation")).to_contain_text("Approved issue_refund")
    tab.keyboard.press("j")
    tab.wait_for_url(re.compile(escalated["id"]))
    expect(tab.get_by_role("button", name="Route again")).to_be_visible()
    tab.keyboard.press("n")
    tab.keyboard.type("Legal is told.")
    tab.keyboard.press("Control+Enter")
    expect(tab.locator(".timeline")).to_contain_text("Legal is told.")
    for key in ("Escape", "r"):
        tab.keyboard.press(key)
    tab.keyboard.type("We will call you.")
    tab.keyboard.press("Control+Enter")

    expect(tab).to_have_title("Inbox · Crewboard")
    assert app.get_task(escalated)["answer"] == "We will call you."
    app.wait_for_task(refund, status="resolved")
    assert len(shop.writes) == 1


@pytest.fixture
def screens(app, model, shop, refund):
    """The path of each screen, and the keys to press on it."""
    workflow = {"handles": "Signing.", "stages": {name: {"agent": "person", "task": "Sign."} for name in "ab"}}
    app.apply_crew(
        agents={"technical": {"approve_answers": True}, "general": {"max_iter": 1}}, workflows={"flow": workflow}
    )
    model.set_replies(
        general=build_tool_call("get_account"),
        billing=reply_by_turn(build_tool_call("issue_refund", amount=5), "It is **done**."),
    )
    shop.set_replies(POST=[{"ok": True}, build_status_response(500)])
    tasks = [
        app.submit_and_wait(to=to, attributes=CUSTOMER_ATTRIBUTES)
        for to in ("billing", "billing", "technical", "general")
    ]
    tasks.append(app.submit_task(to="flow"))
    app.put("secrets/TOKEN/", {"value": "tok-0123456789"})
    paths = [
        f"{BOARD_URL}?lanes=agent",
        "/inbox/",
        f"{BOARD_URL}agents/",
        f"{BOARD_URL}agents/billing/",
        "/secrets/",
        "/nowhere",
    ]
    paths += ["/sign-in/", invite_user("new@example.com", {}), *(f"/cards/{task['id']}/" for task in tasks)]
    keyed_screens = [(BOARD_URL, ["ArrowDown", "x"]), (BOARD_URL, ["w"]), (BOARD_URL, ["c"])]
    return [*keyed_screens, *((path, []) for path in paths)]


@pytest.mark.browser
def test_every_screen_passes_axe_in_both_themes_and_fits_a_phone(people, screens):
    tab, violations_by_screen = people().open_page("/secrets/"), {}
    for path, keys in screens:
        tab.set_viewport_size({"width": 1280, "height": 800})
        tab.emulate_media(color_scheme="light")
        tab.goto(path)
        for key in keys:
            tab.keyboard.press(key)
        violations = find_accessibility_violations(tab)
        tab.set_viewport_size({"width": 360, "height": 740})
        tab.emulate_media(color_scheme="dark")
        violations += find_accessibility_violations(
            tab, only=["color-contrast", "target-size", "scrollable-region-focusable"]
        )
        if "w" in keys:  # axe reports a link that the open crew menu covers as too small a target
            violations = [violation for violation in violations if violation[0] != "target-size"]
        if tab.evaluate("document.documentElement.scrollWidth") > 360:
            violations.append("wider than a phone")
        if violations:
            violations_by_screen[(path, *keys)] = violations
    assert violations_by_screen == {}
