"""Serve the example crews, with a sample shop and sample requests.

The demo has its own data directory and listens only on loopback. With a provider's key in the environment it
uses a real model, and otherwise a scripted one.
"""

from typing import Any

from django.core.management.base import CommandParser

from boards.management.base import CrewboardCommand
from crews.common.exceptions import ApplicationError


class Command(CrewboardCommand):
    prepares_database = False  # `run_server` does, after locking the data directory

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, help="default: 8000, or any free port if that is taken")
        parser.add_argument("--model", help="provider/name, or `scripted`, which is free")
        parser.add_argument("--pace", type=float, default=3, help="seconds that a scripted turn takes; default: 3")
        parser.add_argument("--no-browser", action="store_true", help="print the link without opening it")

    def handle(self, *args: Any, **options: Any) -> None:
        from boards.demo.server import run_demo

        if not 0 <= options["pace"] <= 30:
            raise ApplicationError("--pace must be from 0 to 30 seconds.")
        run_demo(options["port"], options["model"], options["pace"], open_browser=not options["no_browser"])
