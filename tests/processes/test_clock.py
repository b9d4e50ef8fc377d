"""Every process uses the database's clock, whatever its own says."""

from datetime import UTC, date, datetime, timedelta

from boards.cards.models.board import Board, BoardState
from boards.cards.models.commit_context import CommitContext
from tests.support.crews import build_support_crew
from tests.support.installation import MANAGE_SCRIPT_PATH

FAST_CLOCK_LAUNCHER = f"""
import datetime, runpy, sys, time
from django.utils import timezone

real_time = time.time
time.time = lambda: real_time() + 86400
timezone.now = lambda: datetime.datetime.fromtimestamp(time.time(), datetime.UTC)
sys.path.insert(0, {str(MANAGE_SCRIPT_PATH.parent)!r})
runpy.run_path({str(MANAGE_SCRIPT_PATH)!r}, run_name="__main__")
"""


def test_process_whose_clock_is_a_day_ahead_uses_the_databases_time(cluster, shop):
    cluster.apply_crew(build_support_crew(shop.url))
    (launcher := cluster.directory / "fast_clock.py").write_text(FAST_CLOCK_LAUNCHER)
    api = cluster.api(cluster.wait_until_serving(cluster.start_process("serve", "--port", 0, launcher=launcher)))

    task = api.submit_and_wait(to="general")

    for name in ("created_at", "finished_at"):
        assert abs(datetime.fromisoformat(task[name]) - datetime.now(UTC)) < timedelta(hours=1)


def test_commit_that_read_the_clock_before_midnight_does_not_reset_the_new_days_total():
    board = Board(state=BoardState(day=date(2027, 1, 2), spent=0.9))
    board.context = CommitContext(runtime_config=None, now=datetime(2027, 1, 1, 23, 59, 30, tzinfo=UTC))

    board.charge_usage(0.1, 100)

    assert (board.state.day, board.cost_today) == (date(2027, 1, 2), 1.0)
