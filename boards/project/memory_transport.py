"""Kombu's memory transport, made to wake its one consumer on each message instead of polling for it."""

import threading
from typing import Any

from kombu.transport import memory

_message_event = threading.Event()


class Channel(memory.Channel):
    def basic_publish(self, *args: Any, **kwargs: Any) -> None:
        super().basic_publish(*args, **kwargs)
        _message_event.set()


class Transport(memory.Transport):
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None, **kwargs: Any) -> None:
        """Deliver one waiting message, or else wait up to `timeout` seconds for one to be published."""
        _message_event.clear()
        try:
            super().drain_events(connection, timeout=0)
        except TimeoutError:
            _message_event.wait(timeout)
