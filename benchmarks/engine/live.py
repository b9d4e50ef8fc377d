"""Measures the delay from the commit that resolves a task to its WebSocket frame, in many open tabs."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from datetime import datetime
from statistics import median, quantiles

import aiohttp
import httpx2
import uvloop

from benchmarks.engine.comparison import TASK_COUNT
from benchmarks.engine.deployment import DEPLOYMENT_MODES, Deployment, start_deployment
from benchmarks.engine.harness import Harness, WrongResultError
from benchmarks.engine.table import Row, format_spread

TABS, SERIAL_TASK_COUNT = 100, 20
_RESOLVED = re.compile(r'data-card=\\"([0-9a-f-]{36})\\" data-status=\\"resolved')
Frames = list[tuple[float, str]]  # the arrival time and text of each frame


def measure_live_updates(harness: Harness) -> Iterator[Row]:
    """From a commit to the browser, with 100 tabs open"""
    yield "Deployment", "Median ms, cards one by one (target: under 50)", "p99 ms, 500-card run (target: under 250)"
    for mode in DEPLOYMENT_MODES:
        with start_deployment(harness, mode) as deployment:
            cookie = sign_in(deployment)
            quiet, busy = [], []
            for _ in range(harness.repeats):
                single = _measure_delays(
                    deployment,
                    cookie,
                    SERIAL_TASK_COUNT,
                    lambda task_count: deployment.run_tasks_serially(task_count, pause=0.15),
                )
                batch = _measure_delays(
                    deployment, cookie, TASK_COUNT, lambda task_count: deployment.run_tasks(task_count, seconds=1)
                )
                quiet.append(median(uvloop.run(single)))
                busy.append(quantiles(uvloop.run(batch), n=100)[-1])
        yield mode, format_spread(quiet), format_spread(busy)


def sign_in(deployment: Deployment) -> str:
    """Create the first admin through the one-time link, and return the session's Cookie header."""
    link = deployment.installation.wait_for_output(deployment.installation.processes[0], r"one-time link: (\S+)")[1]
    with httpx2.Client(trust_env=False, timeout=60) as browser:
        credentials = {"email": "admin@example.com", "password": secrets.token_hex()}
        browser.post(link, data=credentials | {"csrfmiddlewaretoken": browser.get(link).cookies["csrftoken"]})
        return f"sessionid={browser.cookies['sessionid']}"


async def _measure_delays(
    deployment: Deployment, cookie: str, task_count: int, work: Callable[[int], object]
) -> list[float]:
    """Call `work` with `task_count`, and return the delay in milliseconds for each task in each tab."""
    tabs: list[Frames] = [[] for _ in range(TABS)]
    async with AsyncExitStack() as stack:
        headers = {"Cookie": cookie, "Origin": deployment.api.url}
        session = aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0))
        await stack.enter_async_context(session)
        for frames in tabs:
            socket = await stack.enter_async_context(session.ws_connect(f"{deployment.api.url}/live/crews/triage/"))
            stack.callback(asyncio.create_task(_record_frames(socket, frames)).cancel)
        await asyncio.to_thread(work, task_count)
        newest = await asyncio.to_thread(deployment.list_newest_tasks, task_count)
        finished = {task["id"]: datetime.fromisoformat(task["finished_at"]).timestamp() for task in newest}
        deadline = time.monotonic() + 10
        while not all(delays := [_compute_delays(frames, finished) for frames in tabs]):
            if time.monotonic() > deadline:
                raise WrongResultError("A tab never showed the last card.")
            await asyncio.sleep(0.2)
    return [delay for tab_delays in delays for delay in tab_delays]


async def _record_frames(socket: aiohttp.ClientWebSocketResponse, frames: Frames) -> None:
    async for message in socket:
        frames.append((time.time(), message.data))


def _compute_delays(frames: Frames, finished: dict[str, float]) -> list[float]:
    """Return each task's delay from its time in `finished`, or [] until `frames` include the last task.

    The Done column shows only the latest tasks, so a frame with a later task also counts for earlier ones.
    """
    waiting = sorted(finished.values(), reverse=True)
    delays = []
    for received_at, text in frames:
        latest_finish_time = max((finished.get(task, 0) for task in _RESOLVED.findall(text)), default=0)
        while waiting and waiting[-1] <= latest_finish_time:
            delays.append(1000 * (received_at - waiting.pop()))
    return [] if waiting else delays
