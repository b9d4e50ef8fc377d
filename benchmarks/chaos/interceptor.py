"""Drops, repeats and delays Celery's messages, by consuming the workers' queue in Redis as one more worker would."""

import time
from collections import Counter
from contextlib import suppress

import redis

from crews.config.schema.agents import DEFAULT_WORKER_QUEUE

_BINDING_INFIX = "_kombu.binding."  # each queue's key differs from its binding's only by this


class MessageInterceptor:
    def __init__(self, redis_url: str) -> None:
        self.counts: Counter[str] = Counter()
        self._client = redis.Redis.from_url(redis_url)
        self._queue_key = ""

    def intercept_messages(self, outcome: str, seconds: float, copy_count: int, is_delayed: bool = False) -> None:
        """Take messages for `seconds`, and put `copy_count` copies of each back: at once, or at the end.

        They are counted under `outcome`.
        """
        deadline = time.monotonic() + seconds
        held_messages = []
        while time.monotonic() < deadline:
            if message := self._take_message():
                self.counts[outcome] += 1
                held_messages += [message] * copy_count
            if held_messages and not is_delayed:
                self._put_messages(held_messages)
                held_messages = []
                time.sleep(0.1)  # or this would take its own copies
        if held_messages:
            self._put_messages(held_messages)

    def _take_message(self) -> bytes | None:
        try:
            if not self._queue_key:
                binding_keys = self._client.keys(f"*{_BINDING_INFIX}{DEFAULT_WORKER_QUEUE}")
                self._queue_key = next((key.decode().replace(_BINDING_INFIX, "") for key in binding_keys), "")
            entry = self._client.brpop([self._queue_key], 0.2)
        except redis.RedisError:  # another fault has stopped Redis
            time.sleep(0.2)
            return None
        return entry[1] if entry else None

    def _put_messages(self, messages: list[bytes]) -> None:
        with suppress(redis.RedisError):
            self._client.lpush(self._queue_key, *messages)
