"""Back up and restore ever more cards, and print the time and peak memory of each command."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.engine.harness import WrongResultError
from benchmarks.engine.table import Row, format_number, format_table
from benchmarks.pages.sample_tasks import add_finished_tasks
from tests.support.crews import build_support_crew
from tests.support.installation import Installation
from tests.support.servers import Postgres, Redis


def _measure_command(installation: Installation, command: str, file: Path, task_count: int) -> tuple[str, str]:
    start_time = time.perf_counter()
    process = installation.start_process(command, file, "--json")
    _, status, usage = os.wait4(process.pid, 0)
    if status or json.loads(process.log.read_text())["cards"] < task_count * 0.99:
        raise WrongResultError(f"{command} printed: {process.log.read_text()}")
    return format_number(time.perf_counter() - start_time), format_number(usage.ru_maxrss / 1024)


def _measure_backup_and_restore(task_count: int, on_servers: bool) -> Iterator[Row]:
    with ExitStack() as stack:

        def create_installation(**environment: str) -> Installation:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="crewboard-"))
            return stack.enter_context(closing(Installation(directory, **environment)))

        source = create_installation()
        source.apply_crew(build_support_crew("http://127.0.0.1"))
        add_finished_tasks(source.environment, "support", task_count)
        file = source.directory / "backup"
        steps = [("backup", "SQLite", source), ("restore", "SQLite", create_installation())]
        if on_servers:
            postgres, redis = stack.enter_context(closing(Postgres())), stack.enter_context(closing(Redis()))
            servers = create_installation(DATABASE_URL=postgres.create_database(), REDIS_URL=redis.url)
            steps += [("restore", "PostgreSQL", servers), ("backup", "PostgreSQL", servers)]
        for command, database, target in steps:
            measures = _measure_command(target, command, file, task_count)
            yield f"{task_count:,}", f"`{command}`", database, *measures, format_number(file.stat().st_size / 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.backup", description=__doc__)
    parser.add_argument("--cards", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--servers", action="store_true", help="on PostgreSQL as well")
    options = parser.parse_args()
    rows = [row for task_count in options.cards for row in _measure_backup_and_restore(task_count, options.servers)]
    print(format_table([("Cards", "Command", "Database", "Seconds", "Peak memory, MB", "File, MB"), *rows]))


if __name__ == "__main__":
    main()
