"""Runs the real engine on a crew that starts with no examples and learns from its own tasks."""

import os
import random
from dataclasses import dataclass

from benchmarks.routing.datasets import Dataset, Row
from benchmarks.routing.llm import run_simulated_llm, simulate_choices
from boards.cards.serializers.requests import Submission
from boards.cards.serializers.tasks import get_tasks_in_order
from boards.cards.services import submit_tasks
from boards.engine.worker.event_loop import Worker
from boards.maintenance.installation import prepare_database
from boards.management.wait import wait_for_tasks
from boards.reporting.routing.jobs import learn_from_changed_tasks
from boards.reporting.routing.routing_history import load_routing_histories
from boards.reporting.routing.services.labels import label_task
from crews.accounts.actor import CLI_ACTOR
from crews.config.document import build_json_document
from crews.config.models import Crew
from crews.config.services.apply import apply_crew
from routing.models import TrainingState
from routing.services.schedule import has_enough_changes
from routing.services.training import refit_router

TASK_COUNT, BATCH_SIZE, REVIEW_RATE = 5_000, 25, 0.1


@dataclass(frozen=True)
class RoutingOutcome:
    needed_llm: bool
    is_correct: bool  # as first routed, before any person saw it
    is_llm_correct: bool


def run_learning_curve(dataset: Dataset) -> list[RoutingOutcome]:
    prepare_database()
    rng = random.Random(2)
    choices = simulate_choices(dataset)
    slug = f"curve-{dataset.name}"
    apply_crew(build_json_document(dataset.build_crew(slug)), CLI_ACTOR)
    rows = rng.sample(dataset.train, TASK_COUNT)
    outcomes = []
    with run_simulated_llm(choices) as url:
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="simulated")
        (worker := Worker()).start()
        try:
            for start in range(0, TASK_COUNT, BATCH_SIZE):
                outcomes += _route_batch(Crew.objects.get_by_slug(slug), rows[start : start + BATCH_SIZE], choices, rng)
        finally:
            worker.stop()
    return outcomes


def _route_batch(
    crew: Crew, rows: list[Row], choices: dict[str, str | None], rng: random.Random
) -> list[RoutingOutcome]:
    tasks = submit_tasks(crew, CLI_ACTOR, [Submission(message=row["text"]) for row in rows])
    wait_for_tasks(tasks, lambda *_: None)
    learn_from_changed_tasks(crew.pk)
    outcomes = []
    for row, history in zip(rows, load_routing_histories(get_tasks_in_order(tasks)), strict=True):
        tier, to, _ = history.initial_route
        is_correct = to == (row["agent"] or crew.config.spec.fallback)
        outcomes.append(RoutingOutcome(tier != "learned", is_correct, choices[row["text"].strip()] == row["agent"]))
        if rng.random() < REVIEW_RATE:
            label_task(CLI_ACTOR, history, row["agent"])
    # Real tasks arrive more slowly than a refit runs, so here the tasks wait for it.
    if has_enough_changes(TrainingState.objects.get(crew=crew)):
        refit_router(crew)
    return outcomes
