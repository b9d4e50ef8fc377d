"""A full disk, simulated with SQLite's `max_page_count`, which raises the same error."""

import pytest
from django.db import connection

from boards.cards.models.task import Task
from boards.engine.commit.writer import writer
from crews.config.models import Crew
from tests.support.loopback import BlockedResponse, wait_until


@pytest.fixture
def limit_free_pages(app):
    app.apply_crew()
    connection.cursor().execute("VACUUM")  # or pages that earlier tests freed would have to be filled first
    writer_connection = writer.commit_board_action(Crew.objects.get().pk, lambda _: connection.connection)

    def set_free_page_count(pages):
        page_count = connection.cursor().execute("PRAGMA page_count").fetchone()[0]
        writer_connection.execute(f"PRAGMA max_page_count = {page_count + pages}").fetchall()

    yield set_free_page_count
    set_free_page_count(2**30)


@pytest.mark.embedded
def test_full_disk_refuses_new_tasks_clearly_and_loses_no_accepted_one(app, model, limit_free_pages):
    model.set_replies(general=(blocked_response := BlockedResponse("A long answer. " * 4000)))
    limit_free_pages(60)
    replies = [
        app.http.post("crews/support/tasks/", json={"message": "x " * 20_000, "to": "general"}) for _ in range(9)
    ]
    accepted = [reply.json() for reply in replies if reply.status_code == 201]
    rejected = [reply for reply in replies if reply.status_code != 201]
    assert accepted
    assert {(reply.status_code, "disk is full" in reply.json()["detail"]) for reply in rejected} == {(503, True)}

    blocked_response.release()
    wait_until(lambda: not writer.is_idle)  # the answers cannot be committed either
    assert app.get_task(accepted[0])["status"] == "running"
    limit_free_pages(2**30)
    for task in accepted:
        app.wait_for_task(task, status="resolved")
    assert Task.objects.count() == len(model.requests) == len(accepted)
