import pytest
from playwright.sync_api import expect

from boards.engine.worker.job_runner import run_pending_jobs
from crews.knowledge.jobs import EMBEDDING_JOB
from crews.memory.models import Memory
from tests.crews.knowledge.files import PRICING, build_pdf
from tests.support.browser import find_accessibility_violations
from tests.support.model import build_tool_call

MARKUP = "<img src=x onerror=alert(1)>"


def upload_file(page, name, content):
    page.get_by_label("Add documents").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
    page.get_by_role("button", name="Upload").click()


@pytest.mark.browser
def test_admin_uploads_watches_the_embedding_searches_and_removes(collection_client, embedded_texts, people):
    page = people().open_page("/crews/support/knowledge/")
    upload_file(page, "scan.pdf", build_pdf(None))
    expect(page.get_by_role("alert")).to_contain_text("scan.pdf can't be read: it has no text")

    upload_file(page, "prices.md", PRICING + MARKUP.encode())
    expect(page.get_by_text("0 of 2 embedded")).to_be_visible()
    page.get_by_label("What to look for").fill("reimbursement")
    run_pending_jobs(EMBEDDING_JOB)
    expect(page.get_by_role("progressbar")).to_have_count(0)
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("article").first).to_contain_text(f"30 days of a purchase. {MARKUP}")
    assert find_accessibility_violations(page) == []

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove prices.md").click()
    expect(page.get_by_text("No documents yet")).to_be_visible()


@pytest.mark.browser
def test_operator_corrects_a_fact_and_forgets_its_requester(app, model, people):
    app.apply_crew()
    model.set_replies(general=[build_tool_call("remember", fact=MARKUP), "Noted."])
    app.submit_and_wait(to="general", requester="ana & co")
    page = people("operator").open_page("/crews/support/memory/")
    page.get_by_role("link", name="ana & co").first.click()

    fact = page.get_by_role("article").filter(has_text=MARKUP)
    expect(page.get_by_label("Requester")).to_have_value("ana & co")
    fact.get_by_text("Correct or delete").click()
    assert find_accessibility_violations(page) == []
    fact.get_by_label("What to remember").fill("Prefers e-mail.")
    fact.get_by_role("button", name="Save").click()
    expect(page.get_by_text("corrected by operator1@example.com")).to_be_visible()
    assert Memory.objects.get(kind="fact").text == "Prefers e-mail."

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Forget this requester").click()
    expect(page.get_by_text("Nothing is remembered of ana & co")).to_be_visible()


def test_original_is_served_only_as_a_download_and_pages_enforce_roles(app, collection_client, people):
    app.apply_crew(crew="sales")
    app.submit_and_wait(to="general", requester="ana")
    document_id, memory = collection_client.upload_document("a.html", b"<p>Hello")["id"], Memory.objects.get().pk
    viewer, submitter, outsider = people("viewer"), people("submitter"), people("admin", "sales")

    download = viewer.http.get(f"/crews/support/documents/{document_id}/")
    assert (download.content, download.headers["Content-Disposition"]) == (b"<p>Hello", 'attachment; filename="a.html"')
    for path in ("knowledge/help/", f"documents/{document_id}/", "memory/"):
        submitter.get(f"/crews/support/{path}", expect=403)
        outsider.get(f"/crews/support/{path}", expect=404)
    for path in (f"documents/{document_id}/remove/", f"memory/{memory}/correct/", f"memory/{memory}/forget/"):
        viewer.post(f"/crews/support/{path}", expect=403)
        outsider.post(f"/crews/sales/{path}", expect=404)
    viewer.post("/crews/support/knowledge/help/upload/", expect=403)
    viewer.post("/crews/support/memory/forget/?requester=ana", expect=403)


def test_answers_page_shows_the_passages_read_even_after_their_document_is_removed(
    app, collection_client, model, people
):
    document = collection_client.upload_document("prices.md", PRICING + MARKUP.encode())
    model.set_replies(billing=[build_tool_call("search_knowledge", query="refund"), "Within a month."])
    task = app.submit_and_wait(to="billing")
    app.send_request("DELETE", f"documents/{document['id']}/")
    page = people("viewer").get(f"/cards/{task['id']}/")

    assert "<summary>prices.md, Pricing › Refunds</summary>" in page
    assert MARKUP not in page
