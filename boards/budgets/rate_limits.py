"""Spacing a crew's model calls evenly to keep to `max_rpm`. The times are in the board's state, which workers share."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from boards.cards.models.board import Board
from boards.cards.values import Reason

MAX_RPM_REASON = Reason("max_rpm", "Calls are being spaced out to keep to max_rpm.")


@dataclass(frozen=True, slots=True)
class CallSlot:
    """The earliest time at which a model call may start, and the rate limits that the call counts against."""

    start_time: datetime
    max_rpm_by_key: dict[str, int]

    def reserve(self, board: Board) -> None:
        """Take this slot, so that the next call on `board` under the same limits starts one interval later."""
        for key, max_rpm in self.max_rpm_by_key.items():
            board.state.next_call_times[key] = self.start_time + timedelta(minutes=1 / max_rpm)


def get_next_call_slot(board: Board, model: str, queue_name: str = "") -> CallSlot:
    """Return the next free slot under the `max_rpm` of `model` and, if `queue_name` is an agent's, of that agent."""
    crew_spec = board.runtime_config.latest_config.spec
    specs = {f"model:{model}": crew_spec.models.get(model), f"agent:{queue_name}": crew_spec.agents.get(queue_name)}
    max_rpm_by_key = {key: spec.max_rpm for key, spec in specs.items() if spec and spec.max_rpm}
    next_call_times = (board.state.next_call_times.get(key, board.now) for key in max_rpm_by_key)
    return CallSlot(max([board.now, *next_call_times]), max_rpm_by_key)
