import pytest
from playwright.sync_api import expect

from tests.support.api import ApiClient
from tests.support.browser import find_accessibility_violations


def read_one_time_value(page):
    expect(page.locator("#one-time-dialog")).to_be_visible()
    value = page.locator("#one-time-value").input_value()
    with page.expect_navigation():
        page.get_by_role("button", name="Done").click()
    assert value not in page.content()
    return value


@pytest.mark.browser
def test_admin_manages_users_and_keys_in_the_browser(app, people):
    app.apply_crew()
    admin, viewer = people(), people("viewer")
    page = admin.open_page("/people/")
    board = viewer.open_page("/crews/support/")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("E-mail address").fill("new@example.com")
    page.get_by_role("button", name="Make a link").click()
    assert "new@example.com" in app.http.get(read_one_time_value(page)).text
    assert find_accessibility_violations(page) == []

    page.get_by_role("link", name=viewer.user.email).click()
    page.get_by_label("Support").select_option("operator")
    assert find_accessibility_violations(page) == []
    page.get_by_role("button", name="Save roles").click()
    expect(page.get_by_text("Operator · support")).to_be_visible()
    page.get_by_role("link", name=viewer.user.email).click()
    page.get_by_role("button", name="Deactivate").click()
    expect(board.get_by_role("heading", name="Sign in to Crewboard")).to_be_visible()

    page.goto("/keys/")
    page.get_by_label("Name").fill("<b>shop</b>")
    page.get_by_role("button", name="Make key").click()
    shop = ApiClient(app.url, read_one_time_value(page))
    shop.submit_task(to="person")
    assert find_accessibility_violations(page) == []
    with page.expect_navigation():
        page.get_by_role("button", name="Revoke <b>shop</b>").click()
    shop.get("tasks/", expect=401)
    for path in ("/audit/", "/status/", "/password/", "/forgotten/"):
        page.goto(path)
        assert find_accessibility_violations(page) == [], path
