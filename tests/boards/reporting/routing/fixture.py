import json
from io import StringIO

from django.core.management import call_command

from boards.engine.worker.job_runner import run_pending_jobs
from boards.reporting.routing.jobs import LEARN_FROM_TASKS_JOB
from crews.accounts.actor import CLI_ACTOR
from crews.config.models import Crew
from routing.services.examples import LabelledRow
from routing.services.training import refit_router, train_router
from tests.routing.dataset import RoutingDataset
from tests.support.crews import merge_settings


class RoutingFixture:
    """A crew with a lexical learned router, whose periodic jobs run only on request."""

    def __init__(self, app):
        self.app = app
        self.dataset = RoutingDataset()
        self.apply_crew()

    def apply_crew(self, **changes):
        self.app.apply_crew(
            **merge_settings({"routing": {"learn": True}, "agents": {"shipping": {"handles": "Parcels."}}}, changes)
        )

    @property
    def crew(self):
        return Crew.objects.get_by_slug("support")

    def train_router(self, examples=None):
        rows = [
            LabelledRow(example.text, example.destination) for example in examples or self.dataset.build_examples(200)
        ]
        train_router(self.crew, CLI_ACTOR, rows)

    def submit_and_wait(self, messages):
        tasks = self.app.submit_tasks({"message": message} for message in messages)
        return [self.app.wait_until_finished_or_blocked(task) for task in tasks]

    def list_examples(self, query=""):
        run_pending_jobs(LEARN_FROM_TASKS_JOB)
        return self.app.get(f"crews/support/examples/?limit=1000&{query}")["results"]

    def list_derived_labels(self):
        return [(e["agent"], e["source"], e["leave_to_llm"]) for e in self.list_examples() if e["task"]]

    def collect_labels_and_refit(self):
        run_pending_jobs(LEARN_FROM_TASKS_JOB)
        refit_router(self.crew)

    def route_message(self, message):
        return self.app.post("crews/support/route/", {"message": message})

    @property
    def router_status(self):
        return self.app.get("crews/support/routing/")

    def run_command(self, *arguments):
        call_command("routing", *map(str, arguments), stdout=(out := StringIO()))
        return json.loads(out.getvalue()) if "--json" in arguments else out.getvalue()
