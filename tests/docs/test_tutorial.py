import re
from contextlib import closing

from tests.docs.manual import ROOT, extract_code
from tests.docs.tutorial_runner import TutorialRunner
from tests.support.loopback import wait_until
from tests.support.model import build_classifier_reply, build_tool_call

TUTORIAL = ROOT / "docs/tutorial.md"


def reply_as_bookseller(request):
    """Return the scripted reply to `request`, using only facts from tool results."""
    if not request.tools:
        return build_classifier_reply("general")
    if "search_knowledge" in request.tools:
        if not request.results:
            return build_tool_call("search_knowledge", query="return a book")
        return re.search(r"You can return.*?\.", str(request.results[0]))[0]
    if not request.results:
        return build_tool_call("get_order")
    if len(request.results) == 1:
        return build_tool_call(
            "refund_order", order="1042", amount=int(re.search(r'"paid": ?(\d+)', str(request.results[0]))[1])
        )
    return "Your money is on its way."


def test_tutorial_leads_to_one_refund_that_is_sent_only_once_approved(tmp_path, model):
    model.set_replies(**{"gpt-6-luna": reply_as_bookseller})
    *setup_headings, approval_heading = dict.fromkeys(code.heading for code in extract_code(TUTORIAL, "sh"))
    with closing(TutorialRunner(tmp_path, ROOT / "manage.py")) as runner:
        for heading in setup_headings:
            runner.run_section(TUTORIAL, heading)
        assert "Refunded" not in runner.read_output()

        runner.create_admin()
        inbox = runner.browser.get("/inbox/").text
        task_path = re.search(r"/cards/[\w-]+/", inbox)[0]
        runner.submit_form(re.search(r"/approvals/[\w-]+/approve/", inbox)[0])
        wait_until(lambda: "Your money is on its way." in runner.browser.get(task_path).text)

        runner.run_section(TUTORIAL, approval_heading)
        assert runner.read_output().count("Refunded") == 1
