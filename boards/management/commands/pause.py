"""Pause an agent, a crew or the whole installation. Requests are still accepted."""

from typing import Any

from django.core.management.base import CommandParser

from boards.approvals.services import set_paused, update_global_settings
from boards.management.base import CrewboardCommand, add_json_argument
from crews.accounts.actor import CLI_ACTOR
from crews.common.exceptions import ApplicationError
from crews.config.models import Crew


class Command(CrewboardCommand):
    has_optional_positionals = True
    paused = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("crew", nargs="?", help="default: the whole installation")
        parser.add_argument("agent", nargs="?", help="default: the whole crew")
        parser.add_argument("--writes", action="store_true", help="only write tools, in every crew")
        add_json_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        crew = options["crew"]
        agent = options["agent"]
        writes = options["writes"]
        if crew and writes:
            raise ApplicationError("--writes is for the whole installation, so it takes no crew.")
        if crew:
            set_paused(CLI_ACTOR, Crew.objects.get_by_slug(crew), agent, self.paused)
        elif writes:
            update_global_settings(CLI_ACTOR, writes_enabled=not self.paused)
        else:
            update_global_settings(CLI_ACTOR, paused=self.paused)
        target = agent or crew or ("writes" if writes else "all work")
        message = f"{'Paused' if self.paused else 'Resumed'} {target}."
        self.print_result(options, {"what": target, "paused": self.paused}, message)
