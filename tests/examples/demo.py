"""Runs `crewboard demo` in a subprocess, for tests."""

import json
from functools import partial

from tests.support.api import ApiClient
from tests.support.installation import Installation
from tests.support.loopback import wait_until
from tests.wheel import ROOT


class Demo:
    """`crewboard demo` from an installed wheel, with an admin's `api`."""

    def __init__(self, directory, site):
        self.installation, self._command = Installation(directory, PYTHONPATH=str(site)), site / "bin/crewboard"
        self.home = directory / "home" / "demo"

    def start(self):
        self._start_server()
        self.api = Installation(self.installation.directory, CREWBOARD_HOME=str(self.home)).api(self.server)
        self.samples = {
            path.parent.name: wait_until(partial(self._get_completed_samples, path), 120, self.server.log.read_text)
            for path in ROOT.glob("examples/*/requests.jsonl")
        }

    def _get_completed_samples(self, requests_path):
        tasks = [
            task
            for task in self.list_tasks(requests_path.parent.name)
            if not task["parent"] and _is_finished_or_blocked(task)
        ]
        return tasks if len(tasks) == len(requests_path.read_bytes().splitlines()) else None

    def _start_server(self):
        process = self.installation.start_process("demo", "--port", 0, "--pace", 0, launcher=self._command)
        self.server = self.installation.wait_until_serving(process)

    def restart(self):
        self.server.kill()
        self.server.wait()
        self._start_server()
        self.api = ApiClient(self.server.url, self.api.key)

    def list_tasks(self, crew):
        """Return the latest tasks of `crew`, excluding the generated history."""
        latest = self.api.get(f"tasks/?crew={crew}&limit=50")["results"]
        return [task for task in latest if (task["route"] or {}).get("reason") != "it is sample data"]

    def get_sample_task(self, crew, text):
        """Return the sample task whose message contains `text`, as it was when it first finished or blocked."""
        (task,) = [task for task in self.samples[crew] if text in task["message"]]
        return task

    def get_subtasks(self, task):
        return [self.api.get_task({"id": child}) for child in task["subtasks"]]

    def read_shop_state(self):
        return json.loads((self.home / "shop.json").read_text())

    def get_refunded_amount(self, account, invoice):
        return next(
            row["refunded"] for row in self.read_shop_state()["accounts"][account]["invoices"] if row["id"] == invoice
        )

    def close(self):
        self.installation.close()


def _is_finished_or_blocked(task):
    return task["column"] == "done" or (task["status"] == "waiting" and task["reason"]["code"] != "subtasks")
