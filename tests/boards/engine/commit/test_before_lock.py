"""A worker records results and builds prompts before it takes the board's lock, and then verifies what it used."""

import pytest

from boards.cards.models.tree import load_board
from boards.engine.commit.counters import repair_counters
from boards.engine.commit.task_cache import TaskCache
from boards.engine.execution import model_calls
from crews.config.models import Crew
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.manual_worker import ManualWorker
from tests.support.model import build_tool_call, reply_by_turn


@pytest.fixture
def calls(monkeypatch):
    """The order in which commits take the lock and prepare model calls."""
    recorded_calls = []

    def record_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: recorded_calls.append(name) or function(*args))

    record_calls(TaskCache, "lock_boards")
    record_calls(model_calls, "reserve_budget")
    return recorded_calls


def start_two_workers_reading(app, model, **crew_changes):
    """Return two workers that each have a task whose read has begun, so that a model call comes next."""
    app.stop_worker()
    app.apply_crew(**crew_changes)
    model.set_replies(technical=reply_by_turn(build_tool_call("get_account"), "Done."))
    workers = []
    for _ in range(2):
        task = app.submit_task(to="technical", attributes=CUSTOMER_ATTRIBUTES)
        workers.append(ManualWorker().claim_tasks().run_step())
        workers[-1].task = task
    return workers


def test_workers_prepare_calls_without_the_lock_and_their_changes_add_up(app, model, calls):
    workers = start_two_workers_reading(app, model)
    calls.clear()

    for worker in workers:
        worker.run_step()

    assert calls == ["reserve_budget", "lock_boards"] * 2
    assert repair_counters(Crew.objects.get().pk) == []


def test_reservations_made_without_the_lock_cannot_pass_the_daily_budget_together(app, model):
    first, second = start_two_workers_reading(
        app,
        model,
        models={"openai/technical": {"price": {"input": 0, "output": 1000}}},
        agents={"technical": {"max_output_tokens": 1000}},
        limits={"daily_cost": 1.9},
    )

    first.run_step()
    second.run_step()

    assert load_board(Crew.objects.get()).state.reserved == 10**9
    assert app.get_task(second.task)["reason"]["code"] == "budget_reserved"


@pytest.mark.parametrize("path", ["tasks/{id}/cancel/", "crews/support/pause/"])
def test_change_by_another_process_stops_the_call_that_a_worker_prepared_without_the_lock(app, model, calls, path):
    _, worker = start_two_workers_reading(app, model)
    app.post(path.format_map(worker.task))
    calls.clear()

    worker.run_step()

    assert calls == ["reserve_budget", "lock_boards", "lock_boards"]
    assert worker.state.executions == {}
    assert repair_counters(Crew.objects.get().pk) == []
