"""Give a crew's newest version a share of new cards, compare it with the rest, and then promote it or roll it back.

`start` keeps today's version for the rest, so that the next one applied gets only the share. With `--against people`,
the crew gets the share and people take the rest.
"""

from typing import Any

from django.core.management.base import CommandParser

from boards.evaluations.selectors.rollout import build_rollout_report
from boards.evaluations.services import rollout
from boards.evaluations.text_reports import format_rollout_report
from boards.management.base import CrewboardCommand, add_json_argument
from crews.accounts.actor import CLI_ACTOR
from crews.common.exceptions import ApplicationError
from crews.config.models import Crew


class Command(CrewboardCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=["start", "show", "widen", "promote", "roll-back"])
        parser.add_argument("crew")
        parser.add_argument("--percent", type=int, metavar="P", help="the share, for start and widen")
        parser.add_argument("--against", metavar="people|N", help="who takes the rest, for start: people or a version")
        add_json_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        crew = Crew.objects.get_by_slug(options["crew"])
        action = options["action"]
        against = options["against"]
        if (options["percent"] is None) == (action in ("start", "widen")) or (against and action != "start"):
            raise ApplicationError(
                "start and widen need --percent, start may have --against, and the others take neither."
            )
        match action:
            case "start":
                against = int(against) if against and against.isdecimal() else against
                rollout_request = rollout.NewRollout.parse_input({"percent": options["percent"], "against": against})
                rollout.create_rollout(crew, CLI_ACTOR, rollout_request)
            case "widen":
                rollout.set_rollout_percent(crew, CLI_ACTOR, rollout.Share.parse_input({"percent": options["percent"]}))
            case "promote":
                rollout.promote_candidate(crew, CLI_ACTOR)
            case "roll-back":
                rollout.roll_back_candidate(crew, CLI_ACTOR)
        if (report := build_rollout_report(Crew.objects.get(pk=crew.pk))) is None:
            raise ApplicationError(f"{crew.slug} has had no rollout.")
        self.print_result(options, report, format_rollout_report(report))
