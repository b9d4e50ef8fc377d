"""Fixtures for workflow and subtask tests."""

import pytest

from tests.support.loopback import BlockedResponse

AGENTS = {name: {"handles": f"Work for {name}.", "model": f"openai/{name}"} for name in ("writer", "editor", "printer")}


@pytest.fixture
def apply_workflow(app):
    """Return a function that applies a crew whose workflow `main` has `stages`."""

    def apply_stages(stages, agents=None, workflow=None, workflows=None, **changes):
        all_agents = {name: AGENTS.get(name, {}) | (agents or {}).get(name, {}) for name in AGENTS | (agents or {})}
        main = {"handles": "The whole job.", "stages": stages, **(workflow or {})}
        app.apply_crew(agents=all_agents, workflows={"main": main, **(workflows or {})}, **changes)

    return apply_stages


@pytest.fixture
def get_children(app):
    return lambda task: [app.get_task({"id": child}) for child in app.get_task(task)["subtasks"]]


@pytest.fixture
def blocked_response():
    return BlockedResponse("Late.")
