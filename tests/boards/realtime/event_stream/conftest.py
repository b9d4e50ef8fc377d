"""The fixture that opens event streams."""

from contextlib import ExitStack

import pytest

from tests.boards.management.conftest import crewboard  # noqa: F401
from tests.boards.realtime.event_stream.reader import EventStreamReader
from tests.support.browser import chromium, people  # noqa: F401


@pytest.fixture
def open_stream(app):
    """Return a function that opens the stream of `task`, with the key of `client` or else the task's token."""
    with ExitStack() as stack:
        yield lambda task, client=None, after=None: stack.enter_context(
            EventStreamReader(app.url, task, client.key if client else task["token"], after)
        )
