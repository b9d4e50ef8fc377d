"""Periodic jobs as Celery tasks, in real processes on PostgreSQL and Redis."""

import json
from contextlib import closing

from tests.processes.conftest import WorkerCluster
from tests.support.installation import MANAGE_SCRIPT_PATH
from tests.support.loopback import wait_until
from tests.support.migrated_databases import create_migrated_database
from tests.support.servers import Redis

WAIT_TIMEOUT = 120
LAUNCHER_WITH_ENDLESS_JOB = f"""
import os, runpy, sys, threading
sys.path.insert(0, {str(MANAGE_SCRIPT_PATH.parent)!r})
os.environ["DJANGO_SETTINGS_MODULE"] = "boards.project.settings"
import django
django.setup()
from boards.notifications.jobs import JOBS
from crews.common.job_interruption import run_child_process
from crews.common.periodic_job import PeriodicJob

def block_forever(key):
    print("Started", flush=True)
    if key == "process":
        run_child_process([sys.executable, "-c", "import time; time.sleep(600)"])
    threading.Event().wait()

JOBS.append(PeriodicJob("endless", lambda: ["thread", "process"], block_forever, concurrency=2, kind="deliveries"))
runpy.run_path({str(MANAGE_SCRIPT_PATH)!r}, run_name="__main__")
"""


def test_endless_job_is_an_active_task_that_blocks_neither_deliveries_with_or_without_redis_nor_shutdown(
    tmp_path, postgres, model, shop
):
    with (
        closing(Redis()) as redis,
        closing(WorkerCluster(tmp_path, create_migrated_database(postgres), redis, model)) as cluster,
    ):
        cluster.shop = shop
        cluster.environment["CREWBOARD_PRIVATE_WEBHOOKS"] = "true"
        web = cluster.start_process("serve", "--no-worker", "--port", 0)
        (launcher := tmp_path / "launcher.py").write_text(LAUNCHER_WITH_ENDLESS_JOB)
        worker = cluster.start_process("worker", "--queue", "jobs.deliveries", launcher=launcher)
        cluster.api = cluster.api(cluster.wait_until_serving(web))
        cluster.put_crew()
        cluster.api.post("webhooks/", {"url": f"{shop.url}/hook", "events": ["submitted"]}, expect=201)

        cluster.wait_for_output(worker, "(?s)(Started.*){2}")
        output = cluster.run_command("celery", "inspect", "active", "--json", "--timeout", 3).stdout
        (active_tasks,) = json.loads(output).values()
        assert [
            (task["name"], task["delivery_info"]["routing_key"], task["args"], task["kwargs"]) for task in active_tasks
        ] == [("crewboard.jobs.endless", "jobs.deliveries", [], {})]

        cluster.api.submit_task(to="person")
        wait_until(lambda: cluster.run_query("SELECT 1 FROM boards_delivery WHERE status = 'sent'"), WAIT_TIMEOUT)

        redis.close()
        try:
            request_count = len(shop.received)
            cluster.api.submit_task(to="person")
            wait_until(lambda: len(shop.received) > request_count, WAIT_TIMEOUT)
        finally:
            redis.start()

        worker.terminate()
        assert worker.wait(WAIT_TIMEOUT) == 0
        assert cluster.run_query("SELECT job FROM boards_joblock WHERE job LIKE 'endless:%%'") == [("endless:thread",)]
