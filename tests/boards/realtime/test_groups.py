"""A group subscription survives outages of Redis."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from channels_redis.pubsub import RedisPubSubChannelLayer
from redis import RedisError

from boards.realtime import groups
from tests.support.servers import Redis, list_missing_servers


@pytest.mark.skipif("Redis" in list_missing_servers(), reason="not installed: Redis")
def test_subscription_reconnects_after_redis_outages_without_leaking_channels(monkeypatch):
    async def simulate_outages(redis):
        layer = RedisPubSubChannelLayer(hosts=[redis.url])
        messages = []
        failed = asyncio.Event()
        monkeypatch.setattr(groups, "get_channel_layer", lambda: layer)
        monkeypatch.setattr(groups.log, "info", lambda *_: failed.set())
        redis.close()
        subscription = asyncio.create_task(groups.subscribe_to_group("news", messages.append))
        await failed.wait()
        for outage in range(2):
            await asyncio.to_thread(redis.start)
            while {"after": outage} not in messages:
                with suppress(RedisError):
                    await layer.group_send("news", {"after": outage})
                await asyncio.sleep(0.02)
            assert len(layer.channels) == 1
            redis.close()
        subscription.cancel()

    with closing(Redis()) as redis, ThreadPoolExecutor(1) as executor:  # Playwright may have this thread's loop
        executor.submit(asyncio.run, asyncio.wait_for(simulate_outages(redis), 30)).result()
