import pytest

from tests.support.browser import chromium, find_accessibility_violations, people  # noqa: F401
from tests.support.loopback import build_status_response


@pytest.mark.browser
def test_webhook_is_added_and_tested_on_its_page(app, people, receiver, deliver):  # noqa: F811
    app.apply_crew()
    page = people().open_page("/webhooks/")
    page.get_by_label("URL").fill(f"{receiver.url}/hooks/{'long-' * 20}")
    page.get_by_role("button", name="Add webhook").click()
    page.get_by_role("heading", name="The signing secret").wait_for()
    assert page.get_by_label("Copy it now").input_value().startswith("whsec_")
    page.reload()
    assert len(app.get("webhooks/")["results"]) == 1
    receiver.replies = ["ok", build_status_response(500), "ok"]
    app.submit_and_wait(to="person")
    deliver()
    page.goto("/webhooks/")
    assert find_accessibility_violations(page) == []
    page.get_by_role("button", name="Send a test").click()
    page.get_by_text("The test was delivered.").wait_for()
    assert receiver.bodies[-1]["type"] == "test"


@pytest.mark.browser
def test_admin_is_notified_of_a_disabled_webhook_and_enables_it(app, people, receiver, deliver):  # noqa: F811
    app.apply_crew()
    app.post("webhooks/", {"url": receiver.url})
    page = people().open_page("/crews/support/")
    receiver.replies = [build_status_response(410)]
    app.submit_and_wait(to="person")
    deliver()
    assert "webhook is disabled" not in people("admin", "support").get("/crews/support/")
    page.get_by_role("link", name="See the webhooks").click()
    page.get_by_text("because the receiver answered 410 Gone").wait_for()
    assert find_accessibility_violations(page) == []
    page.get_by_role("button", name="Enable").click()
    page.get_by_role("link", name="See the webhooks").wait_for(state="detached")
    assert app.get("webhooks/")["results"][0]["disabled_at"] is None


def test_notices_page_shows_why_a_notice_has_not_arrived(app, people, deliver):  # noqa: F811
    app.apply_crew(notify={"leads": {"email": ["leads@example.com"]}})
    app.submit_and_wait(to="person")
    deliver()
    assert "Set EMAIL_URL" in people("viewer", "support").get("/crews/support/notices/")
