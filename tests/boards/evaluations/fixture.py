import json
from io import StringIO

from django.apps import apps
from django.core.management import call_command

from boards.engine.commit.writer import writer
from boards.engine.worker.job_runner import run_pending_jobs
from boards.evaluations.jobs import ADVANCE_EVALUATIONS_JOB
from crews.config.models import Crew
from tests.support.crews import build_support_crew
from tests.support.loopback import wait_until

PRICED_MODELS = {
    f"openai/{name}": {"price": {"input": 1, "output": 1}} for name in ("router", "billing", "technical", "general")
}
ROUTING_RULES = {"rules": [{"contains": ["invoice"], "to": "billing"}, {"contains": ["bug"], "to": "technical"}]}


def dump_database():
    """Return the rows of each model, except evaluations and the bookkeeping that any process or request writes."""
    wait_until(lambda: writer.is_idle)
    excluded_models = ("Evaluation", "CaseRun", "JobLock", "Lease", "ApiKey", "Installation")
    models = (model for model in apps.get_models() if model.__name__ not in excluded_models)
    return {model.__name__: sorted(map(repr, model._base_manager.values())) for model in models}


def find_changed_models(before):
    return {name for name, rows in dump_database().items() if rows != before[name]}


class EvaluationFixture:
    """Runs the commands in this process, on files that it writes."""

    def __init__(self, app, directory):
        self.app = app
        self.directory = directory
        self.exit_code = None

    def run_command(self, *arguments):
        """Run a management command with the app's worker stopped: a process has one worker, and commands start one."""
        self.exit_code, output = None, StringIO()
        self.app.stop_worker()
        try:
            call_command(*map(str, arguments), stdout=output, stderr=StringIO())
        except SystemExit as exit_error:
            self.exit_code = exit_error.code
        self.app.start_worker()
        return output.getvalue()

    def write_cases_file(self, cases):
        (path := self.directory / "cases.jsonl").write_text("".join(f"{json.dumps(case)}\n" for case in cases))
        return path

    def write_crew_file(self, **changes):
        (path := self.directory / "crew.json").write_text(json.dumps(build_support_crew(self.app.shop.url, **changes)))
        return path

    def run_evaluation(self, cases, *options):
        return json.loads(
            self.run_command("eval", "support", self.write_cases_file(cases), "--json", *options) or "null"
        )

    def run_replay(self, *options, **changes):
        return json.loads(self.run_command("replay", self.write_crew_file(**changes), "--json", *options) or "null")

    def start_evaluation(self, cases, **options):
        case_set = self.app.post("crews/support/case-sets/", {"name": "Basics", "cases": cases})
        return self.app.post(f"crews/support/case-sets/{case_set['id']}/run/", options)

    def advance_evaluation(self, evaluation):
        run_pending_jobs(ADVANCE_EVALUATIONS_JOB)
        # `app.advance_clock` schedules only live crews.
        writer.request_scheduling(Crew.with_evaluations.values_list("pk", flat=True))
        return self.app.get(f"crews/support/evaluations/{evaluation['id']}/")

    def wait_for_evaluation(self, evaluation):
        return wait_until(lambda: (report := self.advance_evaluation(evaluation))["status"] != "running" and report, 30)
