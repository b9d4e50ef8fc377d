"""Measures Crewboard's memory, database connections and bytes written."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import psycopg

from benchmarks.engine.deployment import DEPLOYMENT_MODES, Deployment, start_deployment
from benchmarks.engine.harness import Harness
from benchmarks.engine.table import Row, format_spread
from benchmarks.engine.workloads import MAX_CONCURRENCY, build_long_run_workload


def measure_in_flight(harness: Harness) -> Iterator[Row]:
    """2,000 cards in flight in one process"""
    yield "Deployment", "Peak MB (target: under 400)", "Most database connections (target: 10 or fewer)"
    for mode in DEPLOYMENT_MODES:
        with start_deployment(harness, mode, one_process=True) as deployment, ThreadPoolExecutor(1) as thread:
            server = psutil.Process(deployment.pids[0])
            megabytes = 0.0
            connections = 0
            future = thread.submit(deployment.run_tasks, MAX_CONCURRENCY, barrier_size=MAX_CONCURRENCY)
            while wait([future], 0.2).not_done:
                megabytes = max(megabytes, server.memory_info().rss / 1e6)
                connections = max(connections, count_connections(deployment))
            future.result()
        yield mode, f"{megabytes:.0f}", str(connections)


def count_connections(deployment: Deployment) -> int:
    if deployment.database_url is None:
        return sum(file.path.endswith(".sqlite3") for file in psutil.Process(deployment.pids[0]).open_files())
    condition = "datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    return _query_integer(deployment.database_url, f"SELECT count(*) FROM pg_stat_activity WHERE {condition}")


def measure_step_writes(harness: Harness) -> Iterator[Row]:
    """KB written for each step of one run (target: level as the run grows)"""
    lengths = (20, 100, 200)
    yield "Deployment", *(f"{length} steps" for length in lengths)
    for mode in DEPLOYMENT_MODES:
        with start_deployment(harness, mode) as deployment:
            yield (
                mode,
                *(
                    format_spread(_measure_kilobytes_per_step(deployment, length, harness.repeats))
                    for length in lengths
                ),
            )


def _measure_kilobytes_per_step(deployment: Deployment, length: int, repeats: int) -> list[float]:
    deployment.prepare_workload(workload := build_long_run_workload(length), warm_up_count=1)
    kilobytes = []
    for _ in range(repeats):
        before = _get_bytes_written(deployment)
        deployment.run_tasks(1, workload=workload)
        kilobytes.append((_get_bytes_written(deployment) - before) / 1000 / length)
    return kilobytes


def _get_bytes_written(deployment: Deployment) -> int:
    """Return the bytes written to disk by the embedded server, or to the write-ahead log by PostgreSQL."""
    if deployment.database_url is None:
        return psutil.Process(deployment.pids[0]).io_counters().write_bytes
    return _query_integer(deployment.database_url, "SELECT pg_current_wal_insert_lsn() - '0/0'")


def _query_integer(database_url: str, query: str) -> int:
    with psycopg.connect(database_url) as connection:
        return int(next(connection.execute(query))[0])
