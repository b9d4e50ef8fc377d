"""Short versions of `python -m benchmarks.chaos`."""

from benchmarks.chaos.faults import SERVER_FAULTS
from benchmarks.chaos.run import RunConfig, run_chaos


def find_violations(config, directory):
    return {check: violations for check, violations in run_chaos(config, directory)["violations"].items() if violations}


def test_invariants_hold_while_every_process_fails(tmp_path, postgres):
    """Each new process costs seconds, so the faults that test_servers.py and the test below cover are left out."""
    faults = ("kill_worker", "freeze_worker", *SERVER_FAULTS)
    assert find_violations(RunConfig(seed=1, task_count=60, worker_count=2, lease=4, faults=faults), tmp_path) == {}


def test_invariants_hold_while_the_embedded_process_is_killed_and_frozen(tmp_path):
    faults = ("kill_mid_write", "freeze_worker", "model_down", "shop_down")
    assert find_violations(RunConfig(seed=1, task_count=60, worker_count=0, lease=2, faults=faults), tmp_path) == {}
