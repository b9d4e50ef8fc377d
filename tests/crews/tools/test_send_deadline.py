import time

import pytest

from crews.tools.call import call_tool
from tests.crews.tools.helpers import SECRETS, build_http_tool, build_tools, run_and_close
from tests.crews.tools.test_mcp import MINIMAL_SERVER


def call_after_deadline(tool):
    return call_tool(tool, {}, SECRETS, "key-1", send_deadline=time.monotonic())


def test_request_is_not_sent_after_the_deadline(service):
    outcome = service.serve_during({}, call_after_deadline(build_http_tool(service.url, "POST")))
    assert (outcome.status, service.requests) == ("unsent", [])
    assert "too late" in outcome.content


@pytest.mark.parametrize(("entry", "name"), [({"python": "late:crash"}, "it"), ({"mcp": MINIMAL_SERVER}, "process")])
def test_function_or_mcp_server_is_not_called_after_the_deadline(tmp_path, entry, name):
    (tmp_path / "late.py").write_text("def crash(): raise KeyError")
    outcome = run_and_close(call_after_deadline(build_tools(tmp_path, **entry)[name]))
    assert outcome.status == "unsent"
    assert "too late" in outcome.content
