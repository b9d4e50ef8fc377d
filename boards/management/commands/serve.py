"""Migrate the database, then serve the pages, the REST API and WebSockets, and process cards."""

from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser

from boards.management.base import CrewboardCommand


class Command(CrewboardCommand):
    prepares_database = False  # `run_server` does, after locking the data directory

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
        parser.add_argument("--port", type=int, default=8000, help="default: 8000")
        parser.add_argument("--no-worker", action="store_true", help="leave the cards to `crewboard worker`")

    def handle(self, *args: Any, **options: Any) -> None:
        from boards.project.server import run_server

        if options["no_worker"] and settings.EMBEDDED:
            self.stderr.write("No card will be worked: a separate worker needs DATABASE_URL and REDIS_URL.")
        run_server(options["host"], options["port"], with_worker=not options["no_worker"])
