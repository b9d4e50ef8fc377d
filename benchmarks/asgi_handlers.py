"""Count the database connections and threads that a web process uses with Crewboard's ASGI handler and with Django's.

    python -m benchmarks.asgi_handlers [--requests 300]

Each row starts a new process with the project's settings and middleware, on a real PostgreSQL and Redis on loopback,
and sends all of its requests at once. It needs Linux, because it reads the thread count from /proc.
"""

import argparse
import asyncio
import os
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import psycopg

from tests.support.installation import Installation
from tests.support.loopback import find_free_port
from tests.support.servers import Postgres, Redis

SCENARIOS = [
    ("crewboard", "simultaneous REST calls", "/api/v1/crews/"),
    ("django", "simultaneous REST calls", "/api/v1/crews/"),
    ("crewboard", "waiting, deferred response", "/wait/deferred/"),
    ("django", "waiting, async view", "/wait/async/"),
    ("django", "waiting, async view that releases its connection", "/wait/async/?release"),
]
WAIT_TIMEOUT_SECONDS = 15
SAMPLE_INTERVAL_SECONDS = 0.05

urlpatterns = []  # the server process uses this module as its URLconf


def add_waiting_views(request_count: int) -> None:
    """Add views that run one query, and then wait until `request_count` requests are waiting, like `Prefer: wait`."""
    from asgiref.sync import sync_to_async
    from django.contrib.auth.decorators import login_not_required
    from django.db import close_old_connections
    from django.http import HttpResponse
    from django.urls import include, path

    from boards.realtime.deferred_response import DeferredResponse
    from crews.config.models import Crew

    barrier = asyncio.Barrier(request_count)

    async def wait_for_other_requests():
        with suppress(TimeoutError):
            await asyncio.wait_for(barrier.wait(), WAIT_TIMEOUT_SECONDS)
        return HttpResponse()

    def wait_deferred(request):
        Crew.objects.exists()
        return DeferredResponse(wait_for_other_requests)

    async def wait_async(request):
        await Crew.objects.aexists()
        if "release" in request.GET:
            await sync_to_async(close_old_connections)()
        return await wait_for_other_requests()

    urlpatterns.append(path("wait/deferred/", login_not_required(wait_deferred)))
    urlpatterns.append(path("wait/async/", login_not_required(wait_async)))
    urlpatterns.append(path("", include("boards.project.urls")))


def run_server(handler_name: str, port: int, request_count: int) -> None:
    import django
    import uvicorn
    from django.conf import settings
    from django.core.handlers.asgi import ASGIHandler

    os.environ["DJANGO_SETTINGS_MODULE"] = "boards.project.settings"
    django.setup()
    from boards.project.handler import ThreadPoolASGIHandler

    settings.ROOT_URLCONF = __name__
    add_waiting_views(request_count)
    application = ASGIHandler() if handler_name == "django" else ThreadPoolASGIHandler()
    uvicorn.run(application, host="127.0.0.1", port=port, lifespan="off", log_level="critical")


async def wait_until_serving(session: aiohttp.ClientSession, process: subprocess.Popen) -> None:
    while process.poll() is None:
        with suppress(aiohttp.ClientConnectionError):
            async with session.get("/healthz"):
                return
        await asyncio.sleep(0.2)
    raise RuntimeError(f"The server exited with status {process.returncode}.")


async def measure_requests(
    process: subprocess.Popen, port: int, path: str, api_key: str, database_url: str, request_count: int
) -> tuple[int, int, int]:
    """Send `request_count` requests to `path`. Return the peak connections, the peak threads and the failure count."""
    session = aiohttp.ClientSession(
        f"http://127.0.0.1:{port}",
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Authorization": f"Bearer {api_key}"},
    )

    async def get_status() -> int:
        async with session.get(path) as response:
            return response.status

    async with session, await psycopg.AsyncConnection.connect(database_url, autocommit=True) as database:
        await wait_until_serving(session, process)
        statuses = asyncio.gather(*(get_status() for _ in range(request_count)))
        peak_connections = peak_threads = 0
        while not statuses.done():
            await asyncio.sleep(SAMPLE_INTERVAL_SECONDS)
            cursor = await database.execute(
                "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
                "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
            )
            peak_connections = max(peak_connections, cursor.rowcount)
            peak_threads = max(peak_threads, count_threads(process.pid))
        return peak_connections, peak_threads, sum(status != 200 for status in await statuses)


def count_threads(process_id: int) -> int:
    return len(list(Path(f"/proc/{process_id}/task").iterdir()))


def compare_handlers(request_count: int) -> None:
    with TemporaryDirectory() as directory, closing(Postgres()) as postgres, closing(Redis()) as redis:
        database_url = postgres.create_database()
        installation = Installation(directory, DATABASE_URL=database_url, REDIS_URL=redis.url)
        api_key = installation.run_command("key", "create", "benchmark", "--role", "admin").stdout.strip()
        print(f"| Handler | {request_count} requests | Connections | Threads | Failed |\n|---|---|---|---|---|")
        for handler_name, description, path in SCENARIOS:
            port = find_free_port()
            options = ["--serve", handler_name, "--port", str(port), "--requests", str(request_count)]
            command = [sys.executable, "-m", "benchmarks.asgi_handlers", *options]
            process = subprocess.Popen(command, env=installation.environment, stderr=subprocess.DEVNULL)
            try:
                counts = asyncio.run(measure_requests(process, port, path, api_key, database_url, request_count))
            finally:
                process.kill()
                process.wait()
            print("| {} | {} | {} | {} | {} |".format(handler_name, description, *counts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--serve", choices=("crewboard", "django"), help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        run_server(options.serve, options.port, options.requests)
    else:
        compare_handlers(options.requests)


if __name__ == "__main__":
    main()
