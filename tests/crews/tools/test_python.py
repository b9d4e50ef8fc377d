import json

import pytest

from crews.tools.functions.loading import load_function
from crews.tools.functions.pool import call_guardrail
from crews.tools.outcome import ToolOutcome
from tests.crews.tools.helpers import BIND, TOKEN, build_tools, prepare_and_call, run_and_close

SOURCE = f'''
from __future__ import annotations
import asyncio, sys, threading
from datetime import date
from decimal import Decimal
from pydantic import Field
from crews.tools import ToolRefusal

def refund(account: str, amount: Decimal, day: date, schema: str = Field("v1", description="API"), *, idempotency_key):
    """Refund an invoice."""
    return dict(account=account, amount=amount * 2, year=day.year, schema=schema, key=idempotency_key)

async def greet(name: str): return f"Hello, {{name}}"
def refuse(): raise ToolRefusal("Already refunded.")
def crash(): raise KeyError("{TOKEN}")
def leave(): sys.exit(3)
async def leave_async(): sys.exit(3)
async def cancel(): raise asyncio.CancelledError
def stop(): next(iter([]))
def opaque(): return object()
def untyped(amount): ...
def loose(**options: str): ...
def odd(event: threading.Event): ...
def lazy(): yield
'''


@pytest.fixture
def crew_directory(tmp_path):
    (tmp_path / "tools.py").write_text(SOURCE)
    return str(tmp_path)


def build_python_tool(crew_directory, name, **entry):
    return build_tools(crew_directory, python=f"tools:{name}", **entry)["it"]


def test_hints_and_docstring_describe_the_tool_without_its_key_or_bound_argument(crew_directory):
    definition = build_python_tool(crew_directory, "refund", bind=BIND).definition
    assert definition.description.startswith("Refund an invoice.")
    assert list(definition.parameters["properties"]) == ["amount", "day", "schema"]
    assert definition.parameters["properties"]["schema"] == {"type": "string", "default": "v1", "description": "API"}
    assert definition.parameters["required"] == ["amount", "day"]


def test_function_gets_typed_arguments_bound_values_and_the_key(crew_directory):
    outcome = run_and_close(
        prepare_and_call(build_python_tool(crew_directory, "refund", bind=BIND), amount=0.1, day="2026-03-01")
    )
    assert json.loads(outcome.content) == {
        "account": "acct-1",
        "amount": "0.2",
        "year": 2026,
        "schema": "v1",
        "key": "key-1",
    }


def test_value_that_the_hint_refuses_fails_before_the_function_runs(crew_directory):
    outcome = run_and_close(
        prepare_and_call(build_python_tool(crew_directory, "refund", bind=BIND), amount=1, day="soon")
    )
    assert outcome.status == "failed"
    assert "day: Input should be a valid date" in outcome.content


def test_async_function_is_awaited(crew_directory):
    assert run_and_close(prepare_and_call(build_python_tool(crew_directory, "greet"), name="Ann")) == ToolOutcome(
        "done", "Hello, Ann"
    )


def test_tool_refusal_is_a_failed_outcome(crew_directory):
    assert run_and_close(prepare_and_call(build_python_tool(crew_directory, "refuse"))) == ToolOutcome(
        "failed", "Already refunded."
    )


@pytest.mark.parametrize(("writes", "status"), [(True, "unknown"), (False, "failed")])
def test_any_other_exception_leaves_a_write_unknown(crew_directory, writes, status):
    names = ["crash", "leave", "leave_async", "cancel", "stop"]
    tools = [build_python_tool(crew_directory, name, writes=writes) for name in names]

    async def call_tools():
        return [await prepare_and_call(tool) for tool in tools]

    for outcome in run_and_close(call_tools()):
        assert outcome.status == status
        assert outcome.content.startswith("The function raised")
        assert TOKEN not in outcome.content


def test_write_whose_result_is_not_json_is_still_done(crew_directory):
    assert run_and_close(prepare_and_call(build_python_tool(crew_directory, "opaque"))).status == "done"


def test_two_crews_each_have_their_own_modules(tmp_path):
    for crew in ("first", "second"):
        (tmp_path / crew).mkdir()
        (tmp_path / crew / "names.py").write_text(f"NAME = {crew!r}")
        (tmp_path / crew / "tools.py").write_text("from . import names\ndef name(text): return names.NAME + text")
        assert run_and_close(call_guardrail("tools:name", str(tmp_path / crew), 60, "!")) == f"{crew}!"


def test_installed_function_is_found(crew_directory):
    assert load_function("json:dumps", crew_directory) is load_function("json.dumps", "") is json.dumps


@pytest.mark.parametrize(
    ("entry", "expected_error"),
    [
        ({"python": "tools:refnd"}, "did you mean refund"),
        ({"python": "nowhere:refund"}, "No module named 'nowhere'"),
        ({"python": "exits:refund"}, "SystemExit"),
        ({"python": "sibling:refund"}, "write `from . import exits`"),
        ({"python": "tools:untyped"}, "“amount” has no type hint"),
        ({"python": "tools:loose"}, "“options” can't be passed by name"),
        ({"python": "tools:odd"}, "threading.Event"),
        ({"python": "tools:lazy"}, "generator"),
        ({"python": "tools:refund", "bind": {"acount": "user.id"}}, "did you mean account"),
    ],
)
def test_function_that_cannot_be_a_tool_is_refused_with_the_cause(crew_directory, tmp_path, entry, expected_error):
    (tmp_path / "exits.py").write_text("raise SystemExit")
    (tmp_path / "sibling.py").write_text("import exits")
    with pytest.raises(ValueError, match=expected_error):
        build_tools(crew_directory, **entry)
