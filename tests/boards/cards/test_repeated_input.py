"""A repeated click or key press, however late, never acts on something that the user has not selected."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import find_accessibility_violations
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.loopback import build_status_response, wait_until
from tests.support.model import build_tool_call, reply_by_turn


def request_refund(amount=120):
    return build_tool_call("issue_refund", invoice="I-7", amount=amount)


def get_centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def get_approval_statuses(app):
    return sorted(approval["status"] for approval in app.get("approvals/")["results"])


def get_button(page, name):
    return page.get_by_role("button", name=re.compile(f"^{name}"))


@pytest.mark.browser
@pytest.mark.parametrize(
    ("kind", "button", "expected"),
    [
        ("call", "Approve", 'Approved issue_refund (invoice: "I-7", amount: 120, account: "A1") on card #1.'),
        ("call", "Reject", 'Rejected issue_refund (invoice: "I-7", amount: 120, account: "A1") on card #1.'),
        ("call", "keyboard", "Approved issue_refund"),
        ("draft", "Send answer", "Sent the draft answer on card #1."),
        ("write", "It happened", 'issue_refund (invoice: "I-7", amount: 5, account: "A1") happened on card #1.'),
        ("call", "dialog", "Resolved card #1."),
    ],
)
def test_second_click_in_the_inbox_does_not_act_on_the_next_task(app, model, shop, people, kind, button, expected):
    app.apply_crew(approve_answers=kind == "draft")
    if kind != "draft":
        model.set_replies(billing=reply_by_turn(request_refund(120 if kind == "call" else 5), "Done."))
    if kind == "write":
        shop.set_replies(POST=build_status_response(500))
    first, second = (
        app.submit_and_wait("Please refund I-7.", to="billing", attributes=CUSTOMER_ATTRIBUTES) for _ in range(2)
    )
    events_before = app.list_task_items(second, "events")
    page = people("operator").open_page("/inbox/")
    if button == "dialog":
        page.keyboard.press("r")
        page.keyboard.type("Done by hand.")
    point = None if button == "keyboard" else get_centre(get_button(page, button.replace("dialog", "Send answer")))

    for _ in range(2):
        if point:
            page.mouse.click(*point)
        else:
            page.keyboard.press("a")
            page.keyboard.press("Enter")
        app.wait_for_task(first, status="resolved")
        expect(page.locator(".inbox-item")).to_have_count(1)
        expect(page.locator("#card")).to_have_attribute("data-status", "resolved")

    expect(page.locator("#confirmation")).to_contain_text(expected)
    assert app.list_task_items(second, "events") == events_before
    assert kind != "call" or len(shop.writes) == (button in ("Approve", "keyboard"))
    page.get_by_role("link", name="Next card").press("Enter")
    expect(page.get_by_role("heading", name="Card #2")).to_be_visible()


@pytest.mark.browser
def test_next_approval_is_disabled_until_the_user_reviews_it(app, model, shop, people):
    app.apply_crew()
    model.set_replies(billing=reply_by_turn(request_refund(120), request_refund(130), "Done."))
    task = app.submit_and_wait(to="billing", attributes=CUSTOMER_ATTRIBUTES)
    page = people("operator").open_page(f"/cards/{task['id']}/")
    get_button(page, "Approve").click()
    expect(page.locator(".decision-panel")).to_contain_text("130")
    page.mouse.click(*get_centre(get_button(page, "Approve")))
    page.keyboard.press("a")
    page.keyboard.press("Enter")
    expect(get_button(page, "Approve")).to_be_disabled()
    assert (get_approval_statuses(app), find_accessibility_violations(page)) == (["approved", "pending"], [])

    get_button(page, "Review it").click()
    get_button(page, "Approve").click()
    expect(page.locator("#confirmation")).to_contain_text("amount: 130")
    app.wait_for_task(task, status="resolved")
    assert [write.body["amount"] for write in shop.writes] == [120, 130]


@pytest.mark.browser
def test_approval_that_a_live_update_moves_under_the_pointer_is_disabled(app, model, people):
    app.apply_crew()
    subtasks = [{"agent": "billing", "message": f"Part {number}."} for number in (1, 2)]
    model.set_replies(
        general=build_tool_call("create_subtasks", subtasks=subtasks), billing=reply_by_turn(request_refund(), "Done.")
    )
    task = app.submit_task(to="general", attributes=CUSTOMER_ATTRIBUTES)
    wait_until(lambda: len(app.list_task_items(task, "approvals")) == 2)
    page = people("operator").open_page(f"/cards/{task['id']}/")
    first_id = page.locator(".decision-panel").first.get_attribute("id").removeprefix("approval-")

    app.post(f"approvals/{first_id}/reject/")  # a colleague decides first
    expect(get_button(page, "Approve")).to_have_count(1)
    page.mouse.click(*get_centre(get_button(page, "Approve")))
    expect(get_button(page, "Approve")).to_be_disabled()
    assert get_approval_statuses(app) == ["pending", "rejected"]


@pytest.mark.browser
def test_approval_that_loads_under_a_tapped_link_is_disabled(app, model, people):
    app.apply_crew()
    model.set_replies(billing=request_refund())
    tasks = [app.submit_and_wait(to="billing", attributes=CUSTOMER_ATTRIBUTES) for _ in range(6)]
    page = people("operator").open_page(f"/inbox/?card={tasks[0]['id']}")
    page.set_viewport_size({"width": 360, "height": 800})
    point = get_centre(get_button(page, "Approve"))
    page.goto("/inbox/")
    page.mouse.click(*point)
    page.wait_for_url(re.compile("card="))
    expect(get_button(page, "Approve")).to_be_disabled()


@pytest.mark.browser
def test_bulk_action_is_sent_once_and_names_its_tasks(app, people):
    app.apply_crew()
    for _ in range(3):
        app.submit_task(to="person")
    page, intercepted_routes = people("operator").open_page("/crews/support/"), []
    page.route("**/commands/take/", lambda route: intercepted_routes.append(route))
    for key in ("ArrowDown", "x", "ArrowDown", "x", "t", "t"):
        page.keyboard.press(key)
    wait_until(lambda: page.evaluate("true") and intercepted_routes)  # the call lets Playwright deliver its events
    intercepted_routes[0].continue_()
    expect(page.locator(".toast")).to_have_text("Took cards #1, #2.")
    assert len(intercepted_routes) == 1
