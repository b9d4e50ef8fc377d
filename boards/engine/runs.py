"""Runs. A run is a task's time on one worker: from its admission until it answers, hands off or waits."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID


class Run(NamedTuple):
    """A run that the scheduler has admitted. These three values are all that a broker message says about it."""

    crew_id: int
    task_id: UUID
    fencing_token: int


class RunMessage(NamedTuple):
    broker_queue: str
    runs: tuple[Run, ...]


@dataclass(frozen=True, eq=False, slots=True)
class RunClaim:
    """A worker's request to start `run`, which only the first claim with the current fencing token gets."""

    run: Run
    end_event: threading.Event = field(default_factory=threading.Event)  # set if it is refused, or when the run ends
