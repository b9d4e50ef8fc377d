"""Permanently erase one requester: their cards, attachments, memories and routing examples.

Unfinished cards are cancelled first. A card with a write whose outcome is not yet known is kept, and the command
fails naming it: settle the write, and erase again.
"""

from dataclasses import asdict
from typing import Any

from django.core.management.base import CommandParser

from boards.maintenance.services import ErasureRequest, erase_requester_data
from boards.management.base import CrewboardCommand, add_json_argument
from crews.accounts.actor import CLI_ACTOR
from crews.common.exceptions import ApplicationError


class Command(CrewboardCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("requester", help="exactly as their cards have it")
        parser.add_argument("--dry-run", action="store_true", help="count what would be erased, and change nothing")
        add_json_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        erasure_request = ErasureRequest.parse_input({name: options[name] for name in ErasureRequest.model_fields})
        result = erase_requester_data(CLI_ACTOR, erasure_request)
        kept_ids = [str(pk) for pk in result.kept]
        verb = "Would erase" if erasure_request.dry_run else "Erased"
        self.print_result(options, asdict(result), f"{verb} {result.description}.")
        if kept_ids:
            raise ApplicationError(
                f"Kept until the outcome of a write is known: {', '.join(kept_ids)}. Then erase again."
            )
