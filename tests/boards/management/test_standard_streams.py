import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.crews import build_support_crew
from tests.support.installation import MANAGE_SCRIPT_PATH

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def run_command(installation, *arguments, environment=None, stdout=subprocess.PIPE):
    command = [sys.executable, MANAGE_SCRIPT_PATH, *map(str, arguments)]
    environment = installation.environment | (environment or {})
    return subprocess.run(command, env=environment, stdout=stdout, stderr=subprocess.PIPE, timeout=300)


@pytest.fixture
def closed_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    yield write_descriptor
    os.close(write_descriptor)


def test_submit_succeeds_in_an_ascii_locale_and_with_a_closed_pipe(installation, closed_pipe):
    installation.apply_crew(build_support_crew("http://127.0.0.1"))
    (path := installation.directory / "café.csv").write_text("message\ncafé\n", encoding="utf-8")
    arguments = ("submit", "support", "--file", path, "--requester", "José", "--json")

    unread = run_command(installation, *arguments, stdout=closed_pipe)
    assert (unread.returncode, unread.stderr) == (0, b"")

    result = run_command(installation, *arguments, environment=ASCII_LOCALE)
    assert result.returncode == 0, result.stderr
    (task,) = json.loads(result.stdout)["results"]
    assert (task["number"], task["message"], task["requester"]) == (2, "café", "José")


def test_redirected_output_is_utf8_whatever_the_stream_encoding(installation):
    result = run_command(installation, "café", environment={"PYTHONIOENCODING": "ascii"})

    assert (result.returncode, "“café”" in result.stderr.decode()) == (1, True)


def test_help_succeeds_with_a_closed_pipe(installation, closed_pipe):
    result = run_command(installation, "--help", stdout=closed_pipe)

    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_lost_to_a_full_disk_has_its_own_exit_status(installation):
    with Path("/dev/full").open("wb") as full_device:
        result = run_command(installation, "--help", stdout=full_device)

    assert (result.returncode, b"completed, but its output could not be written" in result.stderr) == (74, True)
