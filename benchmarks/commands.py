"""Time every command, start-up included, on small data and on ten times the usual, with no server running."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.engine.harness import ROOT, MockModel, WrongResultError
from benchmarks.engine.table import format_number, format_table
from benchmarks.engine.workloads import TRIAGE, Workload
from benchmarks.pages.sample_tasks import add_finished_tasks
from tests.support.installation import Installation

# `benchmarks.backup` times two of these. The demo is `serve` on data of its own, and a worker needs servers.
EXCLUDED_COMMANDS = {"backup", "restore", "demo", "worker"}
TOPICS = {
    "billing": ("invoice", "refund", "charge", "receipt", "payment", "tax"),
    "technical": ("crash", "timeout", "login", "export", "webhook", "outage"),
}


class Size(NamedTuple):
    cards: int  # already in the database
    rows: int  # in a file of requests or examples
    cases: int
    agents: int


SMALL, LARGE = Size(cards=100, rows=20, cases=5, agents=3), Size(cards=100_000, rows=5000, cases=500, agents=100)


def _write_jsonl(path: Path, rows: Iterator[Any]) -> Path:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def _generate_examples(rows: int, seed: int) -> Iterator[dict[str, str]]:
    rng = random.Random(seed)
    for row in range(rows):
        agent = rng.choice(list(TOPICS))
        yield {"text": f"A {' and a '.join(rng.sample(TOPICS[agent], 2))} on order {seed}{row}", "agent": agent}


def _write_crewai_project(directory: Path, agents: int) -> Path:
    directory.mkdir()
    agent_configs = {
        f"agent{index}": {"role": f"Writer {index}", "goal": "Write.", "backstory": "Careful."}
        for index in range(agents)
    }
    task_configs = {
        f"{name}_task": {"description": "Write.", "expected_output": "Text.", "agent": name} for name in agent_configs
    }
    (directory / "agents.yaml").write_text(json.dumps(agent_configs, indent=1))
    (directory / "tasks.yaml").write_text(json.dumps(task_configs, indent=1))
    return directory


def _build_commands(directory: Path, size: Size, mock_url: str) -> dict[str, list[object]]:
    """Write the input files to `directory`, and return each command's arguments, in dependency order."""
    teams = {f"team{index}": {"handles": f"The products of team {index}."} for index in range(size.agents - 3)}
    rules = {"rules": [{"contains": ["ticket"], "to": "general"}], "learn": True}
    crew = Workload("triage", changes={"agents": teams, "routing": rules}).build_crew(mock_url)
    (changed := directory / "changed.json").write_text(json.dumps(crew))
    requests = _write_jsonl(directory / "requests.jsonl", map(TRIAGE.build_submission, range(size.rows)))
    cases = _write_jsonl(directory / "cases.jsonl", map(TRIAGE.build_submission, range(size.cases)))
    training_path, test_path = (
        _write_jsonl(directory / f"{seed}.jsonl", _generate_examples(size.rows, seed)) for seed in (1, 2)
    )
    return {
        "--help": ["--help"],
        "schema": ["schema"],
        "import crewai": ["import", "crewai", _write_crewai_project(directory / "project", size.agents)],
        "replay": ["replay", changed, "--sample", 0],
        "apply": ["apply", changed],
        "export": ["export", "triage"],
        "key create": ["key", "create", "timed"],
        "user invite": ["user", "invite", "lead@example.com"],
        "secret set": ["secret", "set", "TOKEN"],
        "pause": ["pause", "triage"],
        "resume": ["resume", "triage"],
        "audit": ["audit"],
        "submit TEXT --wait": ["submit", "triage", TRIAGE.build_submission(0)["message"], "--wait"],
        "submit --file --wait": ["submit", "triage", "--file", requests, "--wait"],
        "eval": ["eval", "triage", cases],
        "routing teach": ["routing", "teach", "triage", training_path],
        "routing test": ["routing", "test", "triage", test_path, "--no-llm"],
        "rollout start": ["rollout", "start", "triage", "--percent", 10],
        "erase": ["erase", "customer-1"],
        "doctor": ["doctor"],
        "serve": ["serve"],
    }


def _time_commands(size: Size, mock: MockModel) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="crewboard-") as directory:
        with closing(Installation(directory, **mock.environment)) as installation:
            installation.apply_crew(TRIAGE.build_crew(mock.url))
            add_finished_tasks(installation.environment, "triage", size.cards)
            seconds = {}
            for name, arguments in _build_commands(Path(directory), size, mock.url).items():
                start_time = time.perf_counter()
                if name == "serve":
                    installation.start_server()
                else:  # the mock rejects any call outside a workload, including the doctor's test call
                    installation.run_command(*arguments, stdin="a-sample-secret", check=name != "doctor")
                seconds[name] = time.perf_counter() - start_time
        return seconds


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__).parse_args()
    with closing(MockModel()) as mock:
        small, large = _time_commands(SMALL, mock), _time_commands(LARGE, mock)
    commands = {path.stem for path in (ROOT / "boards/management/commands").glob("[a-z]*.py")}
    if missed := commands - EXCLUDED_COMMANDS - {name.split()[0] for name in small}:
        raise WrongResultError(f"Not timed: {', '.join(sorted(missed))}.")
    rows = [(f"`{name}`", format_number(small[name]), format_number(large[name])) for name in small]
    print(format_table([("Command", f"Seconds, {SMALL}", f"Seconds, {LARGE}"), *rows]))


if __name__ == "__main__":
    main()
