"""Time Crewboard's engine and its peers, and print Markdown tables. docs/performance.md explains them."""

import argparse
import os
import platform
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

import psutil

from benchmarks.engine.clients import measure_clients
from benchmarks.engine.comparison import measure_cpu, measure_makespan
from benchmarks.engine.footprint import measure_in_flight, measure_step_writes
from benchmarks.engine.harness import Harness, WrongResultError
from benchmarks.engine.history import build_full_homes, measure_full_database
from benchmarks.engine.light_traffic import measure_idle_cpu, measure_intake, measure_latency
from benchmarks.engine.live import measure_live_updates
from benchmarks.engine.lock_share import measure_lock_share
from benchmarks.engine.peer_runner import BASELINE_PEERS, start_peer
from benchmarks.engine.scenarios import SCENARIOS, measure_scenarios
from benchmarks.engine.table import Row, format_table

# Each function's docstring is the title of its table.
MEASURES = {
    "cpu": measure_cpu,
    "makespan": measure_makespan,
    "lock": measure_lock_share,
    "in-flight": measure_in_flight,
    "latency": measure_latency,
    "live": measure_live_updates,
    "intake": measure_intake,
    "history": measure_full_database,
    "steps": measure_step_writes,
    "idle": measure_idle_cpu,
    "clients": measure_clients,
}
NAMES = [*MEASURES, "shapes", *SCENARIOS]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.engine", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; else all")
    parser.add_argument("--repeats", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--all-peers", action="store_true", help="compare with more than LangGraph")
    parser.add_argument("--prepare", action="store_true", help="only install LangGraph and build the full databases")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"there is no measure {unknown[0]}: choose from {', '.join(NAMES)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    with ExitStack() as stack:
        harness = Harness(stack, options.repeats, options.all_peers)
        if options.prepare:
            with start_peer(harness, BASELINE_PEERS["embedded"]):
                build_full_homes(harness)
            return
        machine = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}"
        print(f"{machine}, Python {platform.python_version()}. Median (min–max) of {harness.repeats} runs.")
        names = options.names or NAMES
        for name in filter(MEASURES.__contains__, names):
            _print_table(MEASURES[name].__doc__, MEASURES[name](harness))
        if chosen := [name for name in SCENARIOS if name in names or "shapes" in names]:
            _print_table(measure_scenarios.__doc__, measure_scenarios(harness, chosen))


def _print_table(title: str | None, rows: Iterator[Row]) -> None:
    start_time = time.monotonic()
    print(f"\n### {title}\n\n{format_table(list(rows))}", flush=True)
    print(f"({time.monotonic() - start_time:.0f} s)", file=sys.stderr)


try:
    main()
except WrongResultError as error:
    sys.exit(f"The run is invalid. {error}")
