import io
import json
import sys
from dataclasses import dataclass

import pytest
from django.core.management import load_command_class

from tests.support.crews import build_support_crew


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def crewboard(db, capsys, monkeypatch):
    """A function that runs a command in this process, from its command-line arguments."""

    def run_command(name, *arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin), encoding="utf-8"))
        code = 0
        try:
            load_command_class("boards", name).run_from_argv(["crewboard", name, *map(str, arguments)])
        except SystemExit as system_exit:
            code = system_exit.code
        out, err = capsys.readouterr()
        return CommandResult(1, out, err + code) if isinstance(code, str) else CommandResult(code, out, err)

    return run_command


@pytest.fixture
def crew_file(tmp_path):
    (path := tmp_path / "crew.json").write_text(json.dumps(build_support_crew("http://127.0.0.1")))
    return path


@pytest.fixture
def crew(crewboard, crew_file):
    assert crewboard("apply", crew_file).status == 0
