"""Train a crew's router on labelled examples, or test it on them.

A file is CSV, .xlsx or JSON Lines with the columns `text` and `agent`, or common names for them such as `Message` and
`Team`. An empty agent means "none of these". Every row is checked before any is used.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser
from django.template.defaultfilters import pluralize

from boards.management.base import CrewboardCommand, add_json_argument, display_progress_bar
from boards.management.io import TABLE_FORMATS, add_table_arguments, parse_table_options, prefix_errors_with_path
from crews.accounts.actor import CLI_ACTOR
from crews.config.models import Crew
from routing.jobs import REFIT_JOB
from routing.llm_classifier import has_classifier_failed
from routing.selectors.metrics import TIER_LABELS
from routing.selectors.status import get_router_status
from routing.services.examples import LabelledRow, read_labelled_rows


class Command(CrewboardCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        teach = actions.add_parser("teach", help="add the examples, and return once the router is refitted")
        test = actions.add_parser("test", help="route the examples, without making cards or learning")
        refit = actions.add_parser("refit", help="rebuild the router from the crew's examples")
        for action in (teach, test, refit):
            action.add_argument("crew", help="the crew's id")
            add_json_argument(action)
        for action in (teach, test):
            action.add_argument("file", type=Path, help=TABLE_FORMATS)
            add_table_arguments(action)
        test.add_argument("--no-llm", action="store_true", help="make no model call: the rest goes to the fallback")

    def handle(self, *args: Any, **options: Any) -> None:
        crew = Crew.objects.get_by_slug(options["crew"])
        handlers = {"teach": self._train_router, "test": self._test_router, "refit": self._refit_router}
        handlers[options["action"]](crew, options)

    def _train_router(self, crew: Crew, options: dict[str, Any]) -> None:
        rows = self._read_examples(crew, options)
        from routing.learned.fitting import MAX_TRAINING_EXAMPLES
        from routing.services.training import train_router

        with display_progress_bar("Teaching", len(rows)) as report_progress:
            _run_with_refit_lock(crew, lambda: train_router(crew, CLI_ACTOR, rows, report_progress))
        summary = f"Read {len(rows):,} row{pluralize(len(rows))}. "
        if len(rows) > MAX_TRAINING_EXAMPLES:
            summary += f"A router uses at most {MAX_TRAINING_EXAMPLES:,}, taken from each destination in turn. "
        self._print_router_status(crew, options, {"rows": len(rows)}, summary)

    def _refit_router(self, crew: Crew, options: dict[str, Any]) -> None:
        from routing.services.training import refit_router

        _run_with_refit_lock(crew, lambda: refit_router(crew, force=True))
        self._print_router_status(crew, options, {})

    def _print_router_status(self, crew: Crew, options: dict[str, Any], data: dict[str, Any], prefix: str = "") -> None:
        status = get_router_status(crew)
        self.print_result(options, data | status.to_json(), "\n".join([prefix + status.message, *status.notes]))

    def _test_router(self, crew: Crew, options: dict[str, Any]) -> None:
        rows = self._read_examples(crew, options)
        from boards.reporting.routing.services.scoring import score_routing, summarize_routing_scores

        with display_progress_bar("Routing", len(rows)) as report_progress:
            scored_rows = score_routing(crew, rows, not options["no_llm"], report_progress)
        failures = Counter(row.decision.reason for row in scored_rows if has_classifier_failed(row.decision))
        for reason, count in failures.most_common(3):
            self.stderr.write(f"{count:,} of the rows went to the fallback because {reason}")
        metrics = summarize_routing_scores(scored_rows)
        self.print_result(options, metrics, _format_routing_scores(metrics))

    def _read_examples(self, crew: Crew, options: dict[str, Any]) -> list[LabelledRow]:
        path = options["file"]
        with prefix_errors_with_path(path):
            table = read_labelled_rows(crew.config, path.read_bytes(), parse_table_options(options))
        self.print_notes(table.notes)
        return table.rows


def _run_with_refit_lock(crew: Crew, function: Callable[[], object]) -> None:
    """Call `function` under the crew's refit job lock, so that a running server does not start the same refit."""
    from boards.engine.worker.job_runner import run_job_now

    run_job_now(replace(REFIT_JOB, handler=lambda _: function()), crew.pk)


def _format_routing_scores(metrics: dict[str, Any]) -> str:
    lines = [
        f"{metrics['accuracy']:.1%} of {metrics['rows']:,} rows were routed correctly.",
        "",
        "Tier         Rows  Correct",
    ]
    for tier, counts in metrics["by"].items():
        correct = f"{counts['correct'] / counts['count']:.1%}" if counts["count"] else "-"
        lines.append(f"{TIER_LABELS[tier]:<9}{counts['count']:>8,}{correct:>9}")
    if (top_choice := metrics["learned_top_choice"]) is not None:
        lines += [
            "",
            f"Sure or not, the learned router's top choice was right for {top_choice:.1%} of the rows with an agent.",
        ]
    return "\n".join([*lines, f"A decision took {metrics['ms_per_decision']:.1f} ms, not counting the LLM."])
