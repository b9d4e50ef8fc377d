import pytest
from playwright.sync_api import expect

from tests.boards.management.test_help_desk_exports import AMBIGUOUS_CSV, EXPECTED_LABELS, list_labels
from tests.support.browser import chromium, find_accessibility_violations, people  # noqa: F401


@pytest.mark.browser
def test_browser_uploads_examples_and_cases(app, people):  # noqa: F811
    app.apply_crew()
    operator = people("operator", "support")
    file = {"name": "export.csv", "mimeType": "text/csv", "buffer": AMBIGUOUS_CSV}

    for path, opener, submit_label in [
        ("routing/examples/", "upload-examples", "Add examples"),
        ("trials/", "upload", "Add cases"),
    ]:
        page = operator.open_page(f"/crews/support/{path}")
        page.locator(f"[data-opens={opener}]").first.click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("File", exact=True).set_input_files(file)
        for label, value in [("Encoding", "windows-1252"), ("Message column", "Description")]:
            dialog.get_by_role("button", name=submit_label).click()
            expect(dialog.get_by_label(label)).to_have_attribute("aria-invalid", "true")
            dialog.get_by_label(label).fill(value)
        assert find_accessibility_violations(page) == []
        dialog.get_by_role("button", name=submit_label).click()
        expect(page.get_by_text("My café was charged twice").first).to_be_visible()

    assert list_labels(app) == EXPECTED_LABELS
