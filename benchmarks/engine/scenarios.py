"""Measures Crewboard alone on workloads other than the one that is compared with the peers."""

from collections.abc import Iterator

from benchmarks.engine.deployment import start_deployment
from benchmarks.engine.harness import Harness
from benchmarks.engine.table import Row, format_spread
from benchmarks.engine.workloads import (
    LARGE_MESSAGES,
    LONG_WORKFLOW,
    MANY_AGENTS,
    MANY_HANDOFFS,
    MANY_SUBTASKS,
    ONE_CALL,
    RULES_ONLY,
    TRIAGE,
    Workload,
    build_long_run_workload,
)

# The title, the task count per run and the workload, by command-line name.
SCENARIOS = {
    "openai": ("Triage, OpenAI's Chat Completions", 200, TRIAGE),
    "anthropic": ("Triage, Anthropic's Messages", 200, Workload("anthropic", provider="anthropic")),
    "google": ("Triage, Google's Gemini", 200, Workload("google", provider="google")),
    "agents": ("Triage among 200 agents", 200, MANY_AGENTS),
    "large": ("Triage of 100 KB messages", 50, LARGE_MESSAGES),
    "long": ("Runs of 100 steps", 10, build_long_run_workload(100)),
    "handoffs": ("20 handoffs", 40, MANY_HANDOFFS),
    "rules": ("Routed by the last of 50 rules, then answered", 500, RULES_ONLY),
    "single": ("One call, to a named agent", 500, ONE_CALL),
    "alone": ("One call, to a named agent, one card at a time", 100, ONE_CALL),
    "stages": ("A workflow of 200 stages", 1, LONG_WORKFLOW),
    "subtasks": ("50 subtasks side by side", 10, MANY_SUBTASKS),
}


def measure_scenarios(harness: Harness, names: list[str]) -> Iterator[Row]:
    """Other shapes of work, embedded"""
    yield "Shape", "Model calls a card", "CPU ms a card", "CPU ms a model call"
    with start_deployment(harness, "embedded") as deployment:
        for name in names:
            title, task_count, workload = SCENARIOS[name]
            deployment.prepare_workload(workload, warm_up_count=min(task_count, 4))
            if name == "alone":  # the baseline for a workflow stage, which also shares no commit
                costs = [
                    deployment.run_tasks_serially(task_count, 0, workload)[0].cpu_ms for _ in range(harness.repeats)
                ]
            else:
                costs = [deployment.run_tasks(task_count, workload=workload).cpu_ms for _ in range(harness.repeats)]
            yield (
                title,
                str(workload.calls),
                format_spread(costs),
                format_spread([cost / workload.calls for cost in costs]),
            )
