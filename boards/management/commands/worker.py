"""Run a Celery worker, alongside any number of others. Requires DATABASE_URL and REDIS_URL."""

import signal
import threading
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from django.db import close_old_connections

from boards.engine.commit.writer import writer
from boards.engine.worker.change_publisher import BoardChangePublisher
from boards.maintenance.installation import prepare_database
from boards.management.base import CrewboardCommand
from crews.common.exceptions import ApplicationError
from crews.config.schema.agents import DEFAULT_WORKER_QUEUE


class Command(CrewboardCommand):
    prepares_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--queue",
            action="extend",
            nargs="+",
            metavar="NAME",
            help="take only these queues: those that agents name in `queue`, or a job queue such as jobs.deliveries "
            f"(default: {DEFAULT_WORKER_QUEUE}, which includes the job queues)",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        from boards.engine.worker.startup import run_worker

        if settings.EMBEDDED:
            raise ApplicationError(
                "A worker needs DATABASE_URL and REDIS_URL. Without them, `crewboard serve` works the cards."
            )
        prepare_database()
        close_old_connections()
        stop_event = threading.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop_event.set())
        with run_worker(options["queue"] or [DEFAULT_WORKER_QUEUE], on_shutdown=stop_event.set) as worker:
            writer.listeners = [BoardChangePublisher(worker.loop)]
            print("The worker is ready.", flush=True)
            stop_event.wait()
