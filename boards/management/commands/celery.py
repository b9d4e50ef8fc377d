"""Run Celery's own command with Crewboard's application. Requires DATABASE_URL and REDIS_URL.

For example, `crewboard celery inspect active` lists the runs and jobs that each worker has, and
`crewboard celery flower` starts Flower. `crewboard celery` alone lists the subcommands.
"""

from argparse import REMAINDER
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser

from boards.management.base import CrewboardCommand
from crews.common.exceptions import ApplicationError


class Command(CrewboardCommand):
    prepares_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("arguments", nargs=REMAINDER, metavar="ARGUMENT", help="a subcommand and its arguments")

    def run_from_argv(self, argv: list[str]) -> None:
        """Pass Celery's global options through, which argparse would take for this command's."""
        is_passed_through = len(argv) > 2 and argv[2] not in ("--help", "-h")
        super().run_from_argv([*argv[:2], "--", *argv[2:]] if is_passed_through else argv)

    def handle(self, *args: Any, **options: Any) -> None:
        if settings.EMBEDDED:
            raise ApplicationError(
                "Celery's commands need DATABASE_URL and REDIS_URL. An embedded server's broker is in its own memory."
            )

        from boards.management.celery_cli import run_celery_command

        run_celery_command([argument for argument in options["arguments"] if argument != "--"])
