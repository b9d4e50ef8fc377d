"""Print who changed what, the latest first."""

from typing import Any

from django.core.management.base import CommandParser

from boards.management.base import CrewboardCommand, add_json_argument
from boards.management.io import format_table, format_timestamp
from crews.accounts import audit
from crews.accounts.actor import CLI_ACTOR
from crews.common.exceptions import ApplicationError


class Command(CrewboardCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--kind", choices=audit.AUDIT_KINDS, help="only changes of this kind")
        parser.add_argument("--crew", help="only those on this crew")
        parser.add_argument("--limit", type=int, default=100, help="how many; default: 100")
        add_json_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        if not 0 < options["limit"] <= 1_000_000:
            raise ApplicationError("--limit takes a number from 1 to 1000000.")
        entries = audit.list_audit_entries(CLI_ACTOR, options["kind"], options["crew"])[: options["limit"]]
        rows = [(format_timestamp(entry.at), entry.crew or "", entry.actor, entry.description) for entry in entries]
        table = format_table(("When", "Crew", "Who", "What"), rows)
        self.print_result(options, [*map(audit.serialize_audit_entry, entries)], table)
