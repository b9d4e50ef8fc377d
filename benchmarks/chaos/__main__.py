"""Process cards while injecting faults into every component. Exits with 1 if an invariant was violated."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.faults import COMMON_FAULTS, SERVER_FAULTS
from benchmarks.chaos.run import RunConfig, run_chaos
from benchmarks.chaos.safeguards import SAFEGUARDS
from tests.support.servers import list_missing_servers


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the cards, the faults and their order")
    parser.add_argument("--cards", type=int, default=5000)
    parser.add_argument("--embedded", action="store_true", help="one process on SQLite, not three workers on servers")
    parser.add_argument("--lease", type=int, default=20, help="seconds; default: 20, as in Crewboard")
    parser.add_argument("--faults", nargs="+", default=(), choices=COMMON_FAULTS + SERVER_FAULTS, help="only these")
    parser.add_argument("--without", choices=SAFEGUARDS, help="disable this safeguard, to see the run fail")
    parser.add_argument("--keep", action="store_true", help="keep the processes' logs even if the run passes")
    options = parser.parse_args()
    if options.embedded and set(options.faults) & set(SERVER_FAULTS):
        parser.error(f"with --embedded, the faults are {', '.join(COMMON_FAULTS)}")
    if not options.embedded and (missing := list_missing_servers()):
        parser.error(f"install {' and '.join(missing)}, or use --embedded")

    directory = Path(tempfile.mkdtemp(prefix="crewboard-chaos-"))
    config = RunConfig(
        options.seed, options.cards, 0 if options.embedded else 3, options.lease, options.faults, options.without
    )
    report = run_chaos(config, directory)
    violations = report.pop("violations")
    for name, value in report.items():
        print(f"{name:<28}{', '.join(f'{k} {v}' for k, v in value.items()) if isinstance(value, dict) else value}")
    print()
    for check, messages in violations.items():
        print(f"{check:<28}{len(messages)}", *messages[:3], sep="\n    ")
    failed = any(violations.values())
    print("\nFAILED" if failed else "\nPassed")
    if failed or options.keep:
        print(f"The logs are in {directory}")
    else:
        shutil.rmtree(directory)
    sys.exit(failed)


main()
