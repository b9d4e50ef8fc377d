"""Compares Crewboard with its peers on the same workload, alternating between them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

from benchmarks.engine.deployment import DEPLOYMENT_MODES, Deployment, start_deployment
from benchmarks.engine.harness import Harness, Timing
from benchmarks.engine.peer_runner import (
    BASELINE_PEERS,
    FASTEST_DURABLE,
    NOT_DURABLE,
    OTHER_DURABLE,
    Peer,
    RunningPeer,
    start_peer,
)
from benchmarks.engine.table import Row, format_ratio, format_spread
from benchmarks.engine.workloads import TRIAGE

TASK_COUNT = 500


def measure_cpu(harness: Harness) -> Iterator[Row]:
    """CPU a card: 500 cards and an instant model"""
    peers = [*BASELINE_PEERS.values(), *(OTHER_DURABLE + NOT_DURABLE if harness.all_peers else [])]
    costs = {name: [run.cpu_ms for run in runs] for name, runs in _time_alternately(harness, peers, seconds=0).items()}
    baseline_names = {f"Crewboard, {mode}": peer.name for mode, peer in BASELINE_PEERS.items()}
    yield "System", "CPU ms a card", "Against LangGraph (target: 0.4× or less)"
    for name, samples in costs.items():
        yield (
            name,
            format_spread(samples),
            format_ratio(samples, costs[baseline_names[name]]) if name in baseline_names else "",
        )


def measure_makespan(harness: Harness) -> Iterator[Row]:
    """500 cards at once, at 1 s a model call"""
    peers = [*BASELINE_PEERS.values(), *OTHER_DURABLE] if harness.all_peers else [FASTEST_DURABLE]
    timings = _time_alternately(harness, peers, seconds=1)
    overheads = {name: [run.seconds - TRIAGE.calls for run in runs] for name, runs in timings.items()}
    best = min((samples for name, samples in overheads.items() if not name.startswith("Crewboard")), key=median)
    yield "System", "Seconds above the 4 s floor", "Against the best peer (target: 0.5× or less)"
    for name, samples in overheads.items():
        yield name, format_spread(samples), format_ratio(samples, best) if name.startswith("Crewboard") else ""


def _time_alternately(harness: Harness, peers: list[Peer], seconds: float) -> dict[str, list[Timing]]:
    """Return each system's timings, with model calls that take `seconds`.

    The deployments run one at a time, so that an idle one adds nothing to PostgreSQL's CPU time for another.
    """
    timings = defaultdict(list)
    for mode in DEPLOYMENT_MODES:
        mode_peers = [peer for peer in peers if ("postgres" in peer.mode) == (mode == "servers")]
        with ExitStack() as stack:
            systems: list[Deployment | RunningPeer] = [stack.enter_context(start_deployment(harness, mode))]
            systems += [stack.enter_context(start_peer(harness, peer)) for peer in mode_peers]
            for system in systems * harness.repeats:
                timings[system.name].append(system.run_tasks(TASK_COUNT, seconds))
    return timings
