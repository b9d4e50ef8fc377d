"""Check the database, broker, workers, counters, models, secrets and channels.

It repairs wrong counters, says how to fix anything else, and exits with 1 if there is a problem. Run it with the
workers' environment: it tests each model with a short tool call, using the keys that it finds there.
"""

from dataclasses import asdict
from typing import Any

from django.core.management.base import CommandParser

from boards.management.base import CrewboardCommand, add_json_argument
from boards.monitoring.doctor import run_diagnostics
from boards.monitoring.findings import FindingStatus
from crews.common.exceptions import ApplicationError


class Command(CrewboardCommand):
    prepares_database = False  # the first check does, and reports any failure

    def add_arguments(self, parser: CommandParser) -> None:
        add_json_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        findings = []
        for finding in run_diagnostics():
            findings.append(finding)
            if not options["json"]:
                self.stdout.write(f"{finding.status:<9}{finding.check:<12}{finding.message}")
                if finding.fix:
                    self.stdout.write(f"{'':<21}Fix: {finding.fix}")
                self.stdout.flush()
        failed_checks = dict.fromkeys(finding.check for finding in findings if finding.status == FindingStatus.PROBLEM)
        if options["json"]:
            self.print_result(options, {"ok": not failed_checks, "findings": [*map(asdict, findings)]}, "")
        if failed_checks:
            raise ApplicationError(f"Something is wrong with: {', '.join(failed_checks)}.")
