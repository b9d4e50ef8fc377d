"""Create or update a crew from its file, showing the difference."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from boards.management.base import CrewboardCommand, add_json_argument, display_progress_bar
from boards.management.io import prefix_errors_with_path, read_crew_file
from crews.accounts.actor import CLI_ACTOR
from crews.config.services.apply import apply_crew
from crews.config.services.entries import DESTINATION_SECTIONS, get_section_entries
from crews.providers.messages import Json


class Command(CrewboardCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="YAML or JSON")
        parser.add_argument("--dry-run", action="store_true", help="check it and show the difference; change nothing")
        add_json_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        path = options["file"]
        dry_run = options["dry_run"]
        with prefix_errors_with_path(path):
            document = read_crew_file(path)
            result = apply_crew(document, CLI_ACTOR, path.absolute().parent.resolve(), dry_run, display_progress_bar)
        if not result.changes:
            outcome = f"{result.crew} is unchanged, at version {result.version}."
        elif dry_run:
            outcome = f"This would be version {result.version} of {result.crew}. Nothing was changed."
        else:
            outcome = f"{'Created' if result.created else 'Updated'} {result.crew}: version {result.version}."
        changes = _summarize_new_crew(document.data) if result.created else result.changes
        removal_notes = [f"Any open cards of {key} go to the fallback, or stay in the inbox." for key in result.removed]
        lines = [*changes, *removal_notes, *result.warnings, outcome]
        self.print_result(options, asdict(result) | {"dry_run": dry_run}, "\n".join(lines))


def _summarize_new_crew(document: Json) -> list[str]:
    """List the entries of each section of `document`, because a new crew's full diff would hide the warnings."""
    sections = {
        section: get_section_entries(document, section) for section in (*DESTINATION_SECTIONS, "tools", "knowledge")
    }
    return [f"+ {section}: {', '.join(entries)}" for section, entries in sections.items() if entries]
