"""Work labelled requests with a real model server, and check how each card was handled.

    python -m benchmarks.local_model DATA http://127.0.0.1:8089/v1

DATA holds agents.json (`id`, `name` and `role` for each agent) and test.jsonl (`text` and `agent` on each line).
It exits with 1 unless every card ends resolved or with a person, with its route and the reason for it.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def build_crew(teams: list[Json], model: str, max_output_tokens: int) -> Json:
    # A server on a CPU is slow, so few calls run at once, and each may take long.
    limits = {"max_concurrent_tasks": 3, "max_iter": 2, "max_output_tokens": max_output_tokens}
    limits |= {"timeout": 600, "max_execution_time": 1200}
    return {
        "crew": "bank",
        "model": f"openai/{model}",
        "routing": {"learn": False, "max_concurrent": 6, "timeout": "10m"},
        "agents": {team["id"]: {"name": team["name"], "handles": team["role"], **limits} for team in teams},
    }


def run_tasks(crew: Json, messages: list[str], url: str) -> list[Json]:
    with tempfile.TemporaryDirectory() as directory:
        inherited = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "REDIS_URL")}
        environment = inherited | {"CREWBOARD_HOME": directory, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
        crew_file, requests = Path(directory, "crew.json"), Path(directory, "requests.jsonl")
        crew_file.write_text(json.dumps(crew))
        requests.write_text("\n".join(json.dumps({"message": message}) for message in messages))
        crewboard = [sys.executable, str(Path(__file__).parents[1] / "manage.py")]
        subprocess.run([*crewboard, "apply", str(crew_file)], env=environment, stdout=subprocess.DEVNULL, check=True)
        submit = [*crewboard, "submit", "bank", "--file", str(requests), "--wait", "--json"]
        # The command exits with 1 when any task is escalated, which is a valid outcome here.
        output = subprocess.run(submit, env=environment, stdout=subprocess.PIPE, check=False).stdout
    tasks: list[Json] = json.loads(output)["results"] if output else sys.exit("The requests were not worked.")
    return tasks


def find_problem(task: Json) -> str | None:
    if not (task["route"] and task["route"]["to"] and task["route"]["reason"]):
        return "no route, or no reason for it"
    if task["status"] == "resolved":
        return None if task["answer"].strip() else "resolved with no answer"
    if task["waiting_for"] != "person":
        return f"{task['status']}, and not with a person"
    if not task["reason"] or task["reason"]["code"] == "internal_error":
        return "with a person for no good reason"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("url", help="a server that speaks Chat Completions")
    parser.add_argument("--model", default="local")
    parser.add_argument("--requests", type=int, default=100)
    parser.add_argument("--max-output-tokens", type=int, default=48)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cards", type=Path, help="also write the cards to this file, as JSON")
    options = parser.parse_args()

    lines = random.Random(options.seed).sample(
        (options.data / "test.jsonl").read_bytes().splitlines(), options.requests
    )
    rows = [json.loads(line) for line in lines]
    crew = build_crew(json.loads((options.data / "agents.json").read_bytes()), options.model, options.max_output_tokens)
    start_time = time.monotonic()
    tasks = run_tasks(crew, [row["text"] for row in rows], options.url)
    if options.cards:
        options.cards.write_text(json.dumps(tasks, indent=2))
    routes = [task["route"] or {} for task in tasks]
    problems = {task["number"]: problem for task in tasks if (problem := find_problem(task))}
    report = {
        "cards": len(tasks),
        "ended": Counter(task["waiting_for"] or task["status"] for task in tasks),
        "why_a_person": Counter(task["reason"]["code"] for task in tasks if task["reason"]),
        "routed_by": Counter(route.get("by") for route in routes),
        "routed_as_labelled": sum(route.get("to") == row["agent"] for route, row in zip(routes, rows, strict=True)),
        "handoffs": sum(len(task["handoffs"]) for task in tasks),
        "model_calls": sum(task["usage"]["model_calls"] for task in tasks),
        "seconds": round(time.monotonic() - start_time),
        "faults": problems,
    }
    print(json.dumps(report, indent=2))
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
