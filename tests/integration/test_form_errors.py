"""How a form that htmx sends reports its errors."""

import pytest
from django.test import RequestFactory
from playwright.sync_api import expect

from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.responses import render_errors
from tests.support.forms import parse_form_response


@pytest.mark.parametrize(
    ("field", "message", "expected"),
    [
        ("name", "is required", "This is required"),
        ("name", "<b>x</b> is taken", "<b>x</b> is taken"),
        ("entry", "needs a name", "Needs a name"),
        ("agents.billing", "is required", "agents.billing: is required"),
    ],
)
def test_error_names_its_field_only_if_the_form_has_no_control_for_it(field, message, expected):
    request = RequestFactory().post("/", {"name": "", "entry.goal": ""})
    response = render_errors(request, InvalidInputError(FieldError(field, message)), 400)
    assert parse_form_response(response.text)["errors"] == {field: expected}


@pytest.mark.browser
def test_form_keeps_its_input_after_a_proxy_error_and_after_the_session_ends(people):
    page = people().open_page("/secrets/")
    page.get_by_label("Name").fill("SHOP_TOKEN")
    page.get_by_label("Value").fill("typed")
    error = page.locator("form.panel").get_by_role("alert")

    page.route("**/secrets/", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), times=1)
    page.get_by_role("button", name="Save secret").click()
    expect(error).to_contain_text("The server did not confirm that.")
    expect(page.get_by_text("Bad Gateway")).to_have_count(0)

    page.context.clear_cookies(name="sessionid")
    page.get_by_role("button", name="Save secret").click()
    expect(error).to_contain_text("You are signed out")
    expect(page.get_by_label("Value")).to_have_value("typed")
