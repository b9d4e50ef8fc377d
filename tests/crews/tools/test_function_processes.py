"""Python tools and guardrails run in child processes, which are reused, bounded and killed."""

import asyncio
import fcntl
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from boards.project.logging import RedactingFormatter
from crews.tools.call import call_tool
from crews.tools.functions import pool
from crews.tools.functions.protocol import FunctionCall, FunctionError
from crews.tools.outcome import MAX_READ_BYTES, ToolOutcome
from tests.crews.tools.helpers import build_tools, prepare_and_call, run_and_close
from tests.support.loopback import wait_until

SOURCE = """
import asyncio, fcntl, logging, os, re, signal, subprocess
from pathlib import Path

DIRECTORY = Path(__file__).parent
IMPORT_PID = os.getpid()

def record_pid(name, pid=None): (DIRECTORY / f"{name}.{pid or os.getpid()}").touch()
def get_pids(): return [os.getpid(), IMPORT_PID]
def exit_process(): os._exit(1)
def kill_process(): os.kill(os.getpid(), signal.SIGKILL)
def get_long_text(): return "x" * 20_000_000

def hold_gil(text: str = ""):
    record_pid("looping", subprocess.Popen(["sleep", "600"]).pid)
    record_pid("looping")
    re.match("(a+)+b", "a" * 100)

async def wait_for_ever():
    try:
        await asyncio.Event().wait()
    finally:
        record_pid("cancelled")

def wait_for_release():
    record_pid("waiting")
    with (DIRECTORY / "lock").open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_SH)
    return "released"

def write_output():
    print("printed", os.environ["SHOP_REGION"], end="")
    try:
        raise KeyError(os.environ["SHOP_REGION"])
    except KeyError:
        logging.getLogger("shop").exception("Lookup %d failed", 7)
"""
BLOCKED_IMPORT_SOURCE = f"""{SOURCE}
import socket, sys
connection = socket.socket()
if "--no-preload" in sys.orig_argv:
    wait_for_release()
"""
WORKER_SCRIPT = """
import asyncio, signal, sys
from crews.tools.functions.pool import call_function
from crews.tools.functions.protocol import FunctionCall

async def call(name):
    async with asyncio.timeout(None) as scope:
        print(await call_function(FunctionCall(f"tools:{name}", sys.argv[1], 120, {}), scope), flush=True)

async def main():
    await asyncio.gather(call("wait_for_release"), call("hold_gil"))

for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
asyncio.run(main())
"""


@pytest.fixture
def build_tool(tmp_path):
    (tmp_path / "tools.py").write_text(SOURCE)
    return lambda name, **entry: build_tools(tmp_path, python=f"tools:{name}", **entry)["it"]


@pytest.fixture
def release_calls(tmp_path):
    """Block calls of `wait_for_release` until the test calls the returned function."""
    with (tmp_path / "lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield lock_file.close


def get_recorded_pids(directory, name):
    return [int(path.suffix[1:]) for path in directory.glob(f"{name}.*")]


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_exit(pids):
    assert pids
    wait_until(lambda: not any(map(is_running, pids)))


async def wait_for_calls(directory, call_count):
    await asyncio.to_thread(wait_until, lambda: len(get_recorded_pids(directory, "waiting")) == call_count, 60)


async def get_pids(tool):
    return json.loads((await prepare_and_call(tool)).content)


def test_timeout_or_crash_ends_only_its_own_call(build_tool, release_calls, tmp_path):
    async def make_calls():
        write = asyncio.create_task(prepare_and_call(build_tool("wait_for_release", timeout=120)))
        await wait_for_calls(tmp_path, 1)
        outcomes = await asyncio.gather(
            prepare_and_call(build_tool("hold_gil", timeout=1)),
            prepare_and_call(build_tool("wait_for_ever", timeout=1)),
            prepare_and_call(build_tool("exit_process")),
            prepare_and_call(build_tool("kill_process", writes=False)),
        )
        with pytest.raises(FunctionError, match="timed out after 1 s, and was stopped"):
            await pool.call_guardrail("tools:hold_gil", str(tmp_path), 1, "text")
        wait_for_exit(get_recorded_pids(tmp_path, "looping") + get_recorded_pids(tmp_path, "cancelled"))
        release_calls()
        return [*outcomes, await write]

    assert run_and_close(make_calls()) == [
        ToolOutcome("unknown", "The function timed out after 1 s, and was stopped."),
        ToolOutcome("unknown", "The function timed out after 1 s, and was stopped."),
        ToolOutcome("unknown", "The function's process exited, crashed or was killed."),
        ToolOutcome("failed", "The function's process exited, crashed or was killed."),
        ToolOutcome("done", "released"),
    ]
    assert get_recorded_pids(tmp_path, "cancelled")


def test_process_is_reused_replaced_if_it_dies_and_stopped_when_idle(build_tool, monkeypatch):
    tool = build_tool("get_pids")

    async def make_calls():
        pid, import_pid = await get_pids(tool)
        assert len({pid, import_pid, os.getpid()}) == 3
        assert await get_pids(tool) == [pid, import_pid]
        os.kill(pid, signal.SIGKILL)
        monkeypatch.setattr(pool, "IDLE_TIMEOUT_SECONDS", 1)
        new_pids = await get_pids(tool)
        assert new_pids[0] != pid
        await asyncio.to_thread(wait_for_exit, new_pids)

    run_and_close(make_calls())


def test_hundred_calls_run_at_once_and_a_further_one_is_unsent(build_tool, release_calls, tmp_path):
    tool = build_tool("wait_for_release", timeout=120)

    async def make_calls():
        calls = asyncio.gather(*(prepare_and_call(tool) for _ in range(100)))
        await wait_for_calls(tmp_path, 100)
        assert (await prepare_and_call(build_tool("wait_for_release", timeout=1))).status == "unsent"
        assert (await prepare_and_call(build_tool("get_pids"))).status == "done"
        release_calls()
        assert set(await calls) == {ToolOutcome("done", "released")}

    run_and_close(make_calls())


@pytest.mark.parametrize(
    "statement",
    [
        "import socket; connection = socket.socket()",
        "import threading; threading.Timer(600, print).start() if os.getpid() != TEST_PID else None",
    ],
)
def test_module_that_opens_a_connection_or_starts_a_thread_is_imported_by_each_process(build_tool, tmp_path, statement):
    (tmp_path / "tools.py").write_text(f"{SOURCE}\nTEST_PID = {os.getpid()}\n{statement}")
    pid, import_pid = run_and_close(get_pids(build_tool("get_pids")))
    assert pid == import_pid


def test_imports_are_limited_and_outlast_their_cancelled_calls(build_tool, release_calls, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "MAX_CONCURRENT_IMPORTS", 2)
    tool = build_tool("get_pids", timeout=120)
    (tmp_path / "tools.py").write_text(BLOCKED_IMPORT_SOURCE)

    async def make_calls():
        calls = [asyncio.create_task(get_pids(tool)) for _ in range(5)]
        await wait_for_calls(tmp_path, 2)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        release_calls()
        return await get_pids(tool)

    pid, _ = run_and_close(make_calls())
    importing_pids = get_recorded_pids(tmp_path, "waiting")
    assert pid in importing_pids
    assert len(importing_pids) == 2


def test_import_is_stopped_at_its_own_timeout(release_calls, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "IMPORT_TIMEOUT_SECONDS", 0.1)
    (tmp_path / "tools.py").write_text(BLOCKED_IMPORT_SOURCE)
    with pytest.raises(FunctionError, match=r"its import timed out after 0\.1 s"):
        run_and_close(pool.call_guardrail("tools:hold_gil", str(tmp_path), 60, "text"))


def test_write_past_its_send_deadline_is_unsent_and_its_process_is_reused(build_tool):
    tool = build_tool("get_pids")

    async def make_calls():
        pids = await get_pids(tool)
        assert (await call_tool(build_tool("exit_process"), {}, {}, "key-1", send_deadline=0)).status == "unsent"
        assert await get_pids(tool) == pids

    run_and_close(make_calls())


def test_guardrail_timeout_excludes_the_wait_for_a_process(build_tool, release_calls, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "MAX_PROCESSES", 1)
    (tmp_path / "tools.py").write_text(f"{SOURCE}\ndef approve(text): return True")

    async def make_calls():
        write = asyncio.create_task(prepare_and_call(build_tool("wait_for_release", timeout=120)))
        await wait_for_calls(tmp_path, 1)
        guardrail = asyncio.create_task(pool.call_guardrail("tools:approve", str(tmp_path), 1, "text"))
        assert (await prepare_and_call(build_tool("get_pids", timeout=2))).status == "unsent"
        release_calls()
        await write
        return await guardrail

    assert run_and_close(make_calls()) is True


@pytest.mark.parametrize(("source", "status"), [("raise KeyError", "failed"), ("import os; os._exit(1)", "unsent")])
def test_write_whose_import_fails_has_changed_nothing(build_tool, tmp_path, source, status):
    tool = build_tool("get_pids")
    (tmp_path / "tools.py").write_text(source)
    assert run_and_close(prepare_and_call(tool)).status == status


def test_result_is_truncated_and_the_deadline_is_checked_in_the_child(build_tool, tmp_path):
    async def call_function(name, **options):
        async with asyncio.timeout(None) as scope:
            return await pool.call_function(FunctionCall(f"tools:{name}", str(tmp_path), 60, {}, **options), scope)

    async def make_calls():
        assert len(await call_function("get_long_text")) == MAX_READ_BYTES + 1
        assert (await prepare_and_call(build_tool("get_long_text"))).content.endswith("[The reply was cut at 1 MB.]")
        with pytest.raises(FunctionError, match="too late"):
            await call_function("exit_process", send_deadline=0)

    run_and_close(make_calls())


def test_function_has_the_workers_environment_output_and_log(build_tool, monkeypatch, capfd, caplog):
    monkeypatch.setenv("SHOP_REGION", "Zürich")
    monkeypatch.setattr("boards.project.logging._redact_log_text", str)
    assert run_and_close(prepare_and_call(build_tool("write_output"))).status == "done"
    assert capfd.readouterr().out == "printed Zürich"
    [record] = [record for record in caplog.records if record.name == "shop"]
    line = RedactingFormatter().format(record)
    assert "ERROR shop: Lookup 7 failed" in line
    assert line.endswith("KeyError")
    assert RedactingFormatter(with_messages=True).format(record).endswith("KeyError: 'Zürich'")


def test_children_survive_shutdown_signals_and_die_with_a_killed_worker(build_tool, release_calls, tmp_path):
    command = [sys.executable, "-c", WORKER_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as worker:
        try:
            wait_until(
                lambda: get_recorded_pids(tmp_path, "waiting") and len(get_recorded_pids(tmp_path, "looping")) == 2, 60
            )
            child_pids = [child.pid for child in psutil.Process(worker.pid).children(recursive=True)]
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                os.killpg(worker.pid, signal_number)
                os.kill(get_recorded_pids(tmp_path, "waiting")[0], signal_number)
            release_calls()
            assert worker.stdout.readline() == b"released\n"
        finally:
            worker.kill()
    wait_for_exit(child_pids)
