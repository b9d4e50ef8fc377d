"""Time `crewboard replay` on cards that no rule matches, so that every one goes on to the learned router."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.routing.datasets import Dataset

TARGET_SECONDS = 60


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("folder", type=Path, help="one data set, as docs/routing.md describes")
    parser.add_argument("--cards", type=int, default=10_000)
    parser.add_argument("--examples", type=int, default=3000, help="how many the router is taught")
    options = parser.parse_args()
    dataset = Dataset.load(options.folder)

    with tempfile.TemporaryDirectory(prefix="crewboard-") as home:
        environment = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "REDIS_URL")}
        environment |= {"CREWBOARD_HOME": home, "DJANGO_SETTINGS_MODULE": "boards.project.settings"}

        def run_command(*command: str, rows: list[Any]) -> Any:
            (path := Path(home) / "given.json").write_text("\n".join(map(json.dumps, rows)))
            arguments = [sys.executable, "-m", "django", *command, str(path), "--json"]
            return json.loads(subprocess.run(arguments, env=environment, stdout=subprocess.PIPE, check=True).stdout)

        def build_crew(rules: list[Any]) -> list[Any]:
            crew = dataset.build_crew("past")
            return [crew | {"routing": crew["routing"] | {"rules": rules}}]

        run_command("apply", rows=build_crew([{"when": "true", "to": dataset.agents[0]["id"]}]))
        step = max(len(dataset.test) // options.examples, 1)
        embedder = run_command("routing", "teach", "past", rows=dataset.test[::step])["embedder"]
        run_command(
            "submit",
            "past",
            "--file",
            rows=[{"message": dataset.train[index % len(dataset.train)]["text"]} for index in range(options.cards)],
        )
        rules = [{"contains": [f"unheard{index}"], "to": "person"} for index in range(20)]
        cpu_seconds, start_time = _get_child_cpu_seconds(), time.monotonic()
        report = run_command("replay", "--sample", "0", "--cards", str(options.cards), rows=build_crew(rules))
        seconds, cpu_seconds = time.monotonic() - start_time, _get_child_cpu_seconds() - cpu_seconds
    print(f"{os.cpu_count()} cores. {len(dataset.test[::step]):,} examples, with {embedder or 'words alone'}.")
    print(
        f"{report['cards']:,} cards in {seconds:.1f} s ({cpu_seconds:.1f} s of CPU); "
        f"{report['need_llm']:,} need the LLM."
    )
    sys.exit(seconds * 10_000 / options.cards > TARGET_SECONDS)


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
