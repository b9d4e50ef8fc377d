"""A subscription to a channel layer group that survives outages of the layer."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from channels.layers import BaseChannelLayer, get_channel_layer

_REJOIN_INTERVAL = 30
log = logging.getLogger(__name__)


async def subscribe_to_group(group: str, on_message: Callable[[dict[str, Any]], None]) -> None:
    """Call `on_message` with each message sent to `group`, until cancelled. Reconnect after any error."""
    # Calling `new_channel()` on each attempt would leak a queue while Redis is down. `receive` creates the channel.
    layer = get_channel_layer()
    channel = f"{getattr(layer, 'prefix', '')}listener.{uuid4().hex}"  # the Redis layer prefixes only groups' names
    while layer:
        try:
            async with asyncio.TaskGroup() as task_group:
                task_group.create_task(_renew_group_membership(layer, group, channel))
                while True:
                    on_message(await layer.receive(channel))
        except Exception as error:
            log.info("The channel layer is unavailable for group %s: %s", group, error)
            await asyncio.sleep(1)


async def _renew_group_membership(layer: BaseChannelLayer, group: str, channel: str) -> None:
    """Add `channel` to `group` periodically.

    The in-memory layer drops a member after a day, or once a message for it has been unread for a minute.
    """
    while True:
        await layer.group_add(group, channel)
        await asyncio.sleep(_REJOIN_INTERVAL)
