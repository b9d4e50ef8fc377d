"""One embedded process on SQLite, killed with real signals."""

import signal
from collections import Counter

import pytest

from tests.support.api import ApiClient
from tests.support.crews import build_support_crew
from tests.support.loopback import BlockedResponse, wait_until
from tests.support.model import build_tool_call, reply_by_turn

CRASHING_TOOL = """
import os, signal, threading
import psutil

def crash() -> str:
    'Kill the worker, which is the parent of the fork server.'
    os.kill(psutil.Process().parent().ppid(), signal.SIGKILL)
    threading.Event().wait()
"""


def test_restarts_finish_every_task_repeat_no_step_and_escalate_the_task_that_crashes(installation, model, shop):
    (installation.directory / "deadly.py").write_text(CRASHING_TOOL)
    tools, agents = {"crash": {"python": "deadly.crash", "writes": False}}, {"general": {"tools": ["crash"]}}
    installation.apply_crew(build_support_crew(shop.url, tools=tools, agents=agents))
    last_turn = BlockedResponse("Refunded.")
    refund = build_tool_call("issue_refund", invoice="I-1", amount=20)
    model.set_replies(
        billing=reply_by_turn(build_tool_call("get_account"), refund, last_turn), general=build_tool_call("crash")
    )
    api = installation.api(server := installation.start_server())
    tasks = api.submit_tasks(
        {"message": "Refund.", "to": "billing", "attributes": {"user": {"accountId": f"A{number}"}}}
        for number in range(8)
    )
    wait_until(lambda: last_turn.waiter_count == 5, 120)

    model.set_replies(general=(crashing_turn := BlockedResponse(build_tool_call("crash"))))
    crashing_task = api.submit_task(to="general")
    crashing_turn.release()
    assert server.wait(120) == -signal.SIGKILL
    for is_blocked in (True, False):
        if not is_blocked:
            last_turn.release()
        assert installation.start_process("serve", "--port", 0).wait(120) == -signal.SIGKILL
    api = ApiClient((server := installation.start_server()).url, api.key)

    assert api.wait_for_task(crashing_task, waiting_for="person", timeout=120)["reason"]["code"] == "kills_workers"
    for task in tasks:
        api.wait_for_task(task, answer="Refunded.", timeout=120)
    turns = Counter(request.turn for request in model.get_requests("billing"))
    assert (turns[0], turns[1], len(model.get_requests("general"))) == (8, 8, 1)
    assert Counter(request.method for request in shop.received) == {"GET": 8, "POST": 8}
    server.terminate()
    assert server.wait(120) == 0


@pytest.mark.parametrize(("present", "missing"), [("DATABASE_URL", "REDIS_URL"), ("REDIS_URL", "DATABASE_URL")])
def test_one_servers_url_without_the_other_is_refused_by_name(installation, present, missing):
    urls = {"DATABASE_URL": "postgresql://unused/unused", "REDIS_URL": "redis://unused"}
    installation.environment[present] = urls[present]
    result = installation.run_command("worker", check=False)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{present} is set but {missing} is not.")
