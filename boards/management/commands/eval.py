"""Score a crew on a file of cases, with trial cards that send no write and appear on no board.

The file is JSON Lines of {message, attributes?, expect: {to?, tools?, contains?, judge?}}, or CSV or .xlsx with
columns such as `message` and `expect.to`. The score is the share of attempts that pass.
The exit status is 1 if it is below --min-score, or if a case could not run.
"""

import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from boards.cards.models.task import Task
from boards.cards.models.tree import load_board
from boards.engine.worker.job_runner import run_job_now, run_pending_jobs
from boards.engine.worker_registry import worker_registry
from boards.evaluations.cases import MAX_FILE_BYTES, read_cases
from boards.evaluations.choices import CaseOutcome
from boards.evaluations.jobs import ADVANCE_EVALUATIONS_JOB, DELETE_EVALUATION_CREWS_JOB
from boards.evaluations.junit import render_junit_xml
from boards.evaluations.models import Evaluation
from boards.evaluations.selectors.reports import build_evaluation_report, compare_reports, get_evaluation
from boards.evaluations.selectors.versions import build_draft_version, resolve_crew_version
from boards.evaluations.services.case_sets import build_unsaved_cases
from boards.evaluations.services.runner import request_evaluation_stop
from boards.evaluations.services.start import DEFAULT_BUDGET, Terms, estimate_evaluation_cost, start_evaluation
from boards.evaluations.text_reports import format_comparison, format_evaluation_report
from boards.management.base import CrewboardCommand, add_json_argument, display_progress_bar
from boards.management.io import (
    TABLE_FORMATS,
    add_table_arguments,
    parse_table_options,
    prefix_errors_with_path,
    read_crew_file,
)
from boards.management.wait import wait_for_tasks
from crews.accounts.actor import CLI_ACTOR
from crews.common.exceptions import ApplicationError
from crews.config.models import Crew, get_crew_config
from crews.providers.messages import Json

_POLL_INTERVAL_SECONDS = 0.25


class Command(CrewboardCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("crew")
        parser.add_argument("file", type=Path, help=TABLE_FORMATS)
        add_table_arguments(parser)
        parser.add_argument("--min-score", type=float, default=0.0, metavar="S", help="from 0 to 1")
        version_group = parser.add_mutually_exclusive_group()
        version_group.add_argument("--crew-version", type=int, metavar="N", help="an earlier version, not the newest")
        version_group.add_argument("--crew-file", type=Path, metavar="F", help="a crew file that has not been applied")
        parser.add_argument("--repeats", type=int, default=1, metavar="N", help="run each case N times")
        parser.add_argument("--budget", type=float, default=DEFAULT_BUDGET, metavar="USD", help="default: 5")
        parser.add_argument("--compare", type=int, metavar="ID", help="show what changed since that evaluation")
        parser.add_argument("--junit", type=Path, metavar="F", help="also write the report there as JUnit XML")
        parser.add_argument("--estimate", action="store_true", help="print the estimated cost, and run nothing")
        add_json_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        crew = Crew.objects.get_by_slug(options["crew"])
        path = options["file"]
        if not 0 <= options["min_score"] <= 1:
            raise ApplicationError("--min-score must be from 0 to 1.")
        evaluation_options = Terms.parse_input(
            {"version": options["crew_version"], "repeats": options["repeats"], "budget": options["budget"]}
        )
        with prefix_errors_with_path(path), path.open("rb") as file:
            table = read_cases(file.read(MAX_FILE_BYTES + 1), parse_table_options(options))
        self.print_notes(table.notes)
        cases = table.rows
        draft = None
        if crew_file := options["crew_file"]:
            with prefix_errors_with_path(crew_file):
                draft = build_draft_version(crew, read_crew_file(crew_file), crew_file.absolute().parent.resolve())
        baseline = None if options["compare"] is None else get_evaluation(crew, options["compare"])
        config = draft.config if draft else get_crew_config(resolve_crew_version(crew, evaluation_options.version).pk)
        cost = estimate_evaluation_cost(crew, config, cases, evaluation_options.repeats)
        run_count = len(cases) * evaluation_options.repeats
        cost_text = "unknown, as a model has no known price" if cost is None else f"${cost:,.4f}"
        estimate_message = f"{run_count:,} to run. Estimated cost: {cost_text}. Budget: ${evaluation_options.budget:g}."
        if options["estimate"]:
            self.print_result(options, {"total": run_count, "estimated_cost": cost}, estimate_message)
            return
        if options["junit"]:
            options["junit"].write_text("")  # fail on an unwritable path before any money is spent
        self.stderr.write(estimate_message, style_func=str)
        run_pending_jobs(DELETE_EVALUATION_CREWS_JOB)
        evaluation = start_evaluation(crew, CLI_ACTOR, path.name, build_unsaved_cases(cases), evaluation_options, draft)
        with display_progress_bar("Evaluating", run_count) as report_progress:
            self._run_evaluation(evaluation, report_progress)
        report = build_evaluation_report(get_evaluation(crew, evaluation.pk))
        result: Json = {**report, "estimated_cost": cost}
        text = format_evaluation_report(result)
        if baseline:
            result["comparison"] = compare_reports(build_evaluation_report(baseline), report)
            text += f"\n{format_comparison(result['comparison'])}"
        if options["junit"]:
            options["junit"].write_text(render_junit_xml(report), encoding="utf-8")
        self.print_result(options, result, text)
        if report["score"] < options["min_score"]:
            sys.exit(f"The score of {report['score']:.4g} is below --min-score {options['min_score']:g}.")
        if report["errors"]:
            sys.exit(f"{report['errors']:,} of {report['total']:,} could not run.")

    def _run_evaluation(self, evaluation: Evaluation, report_progress: Callable[[int], None]) -> None:
        """Block until `evaluation` finishes, running it here if no worker is active. SIGINT and SIGTERM stop it."""
        pending_runs = evaluation.attempts.filter(outcome=CaseOutcome.PENDING)
        next_poll_time = 0.0
        has_reported_pause = False

        def poll_evaluation(_: int = 0, active_task: Task | None = None) -> None:
            nonlocal next_poll_time, has_reported_pause
            if active_task and time.monotonic() < next_poll_time:
                return
            if (
                not worker_registry.has_accepting_worker()
            ):  # a server judges with its own model and keys, which this shell may lack
                run_job_now(ADVANCE_EVALUATIONS_JOB, evaluation.pk)
            elif not active_task:
                time.sleep(_POLL_INTERVAL_SECONDS)
            report_progress(evaluation.attempts.exclude(outcome=CaseOutcome.PENDING).count())
            next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS
            if (
                active_task
                and not has_reported_pause
                and (pause := load_board(active_task.crew).runtime_config.get_pause_reason(""))
            ):
                has_reported_pause = True
                self.stderr.write(f"Waiting. {pause.message}")

        # CI ends a job with SIGTERM. An evaluation that is not stopped would resume spending when a server starts.
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            while Evaluation.objects.filter(pk=evaluation.pk, finished_at=None).exists():
                poll_evaluation()
                wait_for_tasks(
                    list(Task.objects.filter(pk__in=pending_runs.values("pk")).values_list("pk", flat=True)),
                    poll_evaluation,
                )
        except KeyboardInterrupt:
            request_evaluation_stop(evaluation, CLI_ACTOR)
            poll_evaluation()
            raise
        finally:
            signal.signal(signal.SIGTERM, previous_handler)
