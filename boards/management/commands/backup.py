"""Back up the installation to one file, without stopping it.

The file holds customers' text and documents, unencrypted. It does not hold the secret key: keep that separately.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser
from django.db import OperationalError
from django.template.defaultfilters import pluralize

from boards.maintenance.backup.create import create_backup
from boards.management.base import CrewboardCommand, add_json_argument, display_progress_bar
from crews.accounts import audit
from crews.accounts.actor import CLI_ACTOR


class Command(CrewboardCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="a new file, or an earlier backup of this installation to replace")
        add_json_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        path = options["file"]
        manifest = create_backup(path, display_progress_bar)
        size = path.stat().st_size
        with suppress(OperationalError):  # a full or read-only database must still be backed up
            audit.record_audit_entry(CLI_ACTOR, audit.AuditKind.DATA, "took a backup")
        self.print_result(
            options,
            {"file": str(path), "bytes": size, "cards": manifest.task_count, "rows": manifest.row_count},
            f"Wrote {path}: {manifest.task_count:,} card{pluralize(manifest.task_count)}, {size / 1e6:,.1f} MB.\n"
            "The secret key is not in it. Keep that too, or the secrets can't be restored.",
        )
