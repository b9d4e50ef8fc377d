"""Moving an installation from SQLite to PostgreSQL and back, with backup and restore."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from boards.maintenance.backup.create import create_backup
from boards.maintenance.backup.restore import restore_backup
from tests.support.api import ApiClient
from tests.support.loopback import wait_until
from tests.support.model import reply_by_turn
from tests.support.tasks import BILLING_SUBMISSION, build_refund_call


def fetch_all_tasks(api):
    tasks, path = [], "tasks/"
    while path:
        page = api.get(path)
        tasks, path = tasks + page["results"], page["next"]
    return {task["id"]: fetch_task_with_history(api, task) for task in tasks}


def fetch_task_with_history(api, task):
    return {collection: api.list_task_items(task, collection) for collection in ("events", "steps", "writes")} | {
        "card": api.get_task(task)
    }


@pytest.mark.embedded
def test_backup_under_load_goes_to_postgresql_and_back_with_every_task_equal(
    app, cluster, model, wipe_installation, tmp_path
):
    model.set_replies(billing=reply_by_turn(build_refund_call(), "Refunded."))
    app.apply_crew()
    first_task, stop_event = (
        app.submit_and_wait("A zeppelin was charged twice.", **BILLING_SUBMISSION),
        threading.Event(),
    )

    def submit_until_stopped():
        while not stop_event.is_set():
            app.submit_and_wait(**BILLING_SUBMISSION)

    with ThreadPoolExecutor(2) as threads:
        futures = [threads.submit(submit_until_stopped) for _ in range(2)]
        try:
            wait_until(lambda: len(model.requests) > 6)
            manifest = create_backup(tmp_path / "one")
        finally:
            stop_event.set()
    assert [future.result() for future in futures] == [None, None]
    originals = fetch_all_tasks(app)
    wipe_installation()

    cluster.run_command("restore", tmp_path / "one")
    postgres_api = ApiClient(cluster.start_server("--no-worker").url, app.key)
    transferred = fetch_all_tasks(postgres_api)
    cluster.run_command("backup", tmp_path / "two")
    restore_backup(tmp_path / "two")

    assert len(transferred) == manifest.task_count > 1
    assert fetch_all_tasks(app) == transferred
    for task_id, current in transferred.items():
        if current["card"]["finished_at"]:
            assert current == originals[task_id]
        else:  # the original has progressed, and the restore has added events for what it interrupted
            common_events = [event for event in current["events"] if "backup" not in json.dumps(event)]
            assert common_events == originals[task_id]["events"][: len(common_events)]
    for restored in (postgres_api, app):
        assert [task["id"] for task in restored.get("tasks/?q=zeppelin")["results"]] == [first_task["id"]]
        assert restored.submit_task()["number"] == len(transferred) + 1
        restored.post("keys/", {"name": "after"})  # fails if the id sequence was not reset
