"""Measure knowledge through a real server, on The Debian Administrator's Handbook (`apt install debian-handbook`)."""

import argparse
import os
import platform
from pathlib import Path

from benchmarks.knowledge.client import start_server
from benchmarks.knowledge.measures import measure_ingest, measure_recall, measure_speed

PARTS = {"recall": measure_recall, "speed": measure_speed, "ingest": measure_ingest}
DATABASES = ("sqlite", "postgresql")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.knowledge", description=__doc__)
    parser.add_argument("--handbook", type=Path, default=Path("/usr/share/doc/debian-handbook/html/en-US"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=DATABASES)
    options = parser.parse_args()
    if not (pages := sorted(options.handbook.glob("*.html"))):
        parser.error(
            f"{options.handbook} holds no pages; install debian-handbook, or give its directory with --handbook"
        )
    print(f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}")
    for name in options.only:
        for database in options.databases[:1] if name == "recall" else options.databases:  # both rank alike
            print(f"\n{name}, on {database}")
            with start_server(database) as client:
                for line in PARTS[name](client, pages):
                    print(f"  {line}", flush=True)


main()
