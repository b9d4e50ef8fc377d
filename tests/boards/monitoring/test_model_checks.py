import json

import pytest

from tests.support.loopback import build_status_response


def list_model_findings(crewboard):
    findings = json.loads(crewboard("doctor", "--json").out)["findings"]
    return [(finding["status"], finding["message"]) for finding in findings if finding["check"] == "models"]


def test_model_is_made_to_call_a_tool_and_is_sent_the_result(app, model):
    finding = app.post("models/test/", {"model": "openai/billing"})
    assert (finding["status"], finding["message"]) == ("ok", "openai/billing answers and calls tools.")
    assert [(len(request.tools), len(request.results)) for request in model.requests] == [(1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("I have no tools.", "did not call the tool"),
        ("<tool_call>{get_status_code", "could not be read"),
        (build_status_response(400, {"error": {"message": "Tools are not supported."}}), "Tools are not supported"),
    ],
)
def test_model_that_cannot_call_tools_is_a_problem_unless_it_only_routes(app, model, crewboard, reply, expected):
    app.apply_crew()
    model.set_replies(**dict.fromkeys(["billing", "router"], lambda request: reply if request.tools else "OK"))
    findings = list_model_findings(crewboard)
    (problem,) = (message for finding_status, message in findings if finding_status != "ok")
    assert ("openai/billing" in problem, expected in problem) == (True, True)
    assert ("ok", "openai/router answers.") in findings
