import json
from pathlib import Path

import pytest


@pytest.fixture
def assert_snapshot(request):
    """Compare a JSON value with the named snapshot file. `pytest --update-snapshots` rewrites the file first."""

    def assert_snapshot(name, value):
        path = Path(__file__).with_name(f"{name}.json")
        if request.config.getoption("--update-snapshots"):
            path.write_text(json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False) + "\n")
        assert json.loads(json.dumps(value)) == json.loads(path.read_text())

    return assert_snapshot
