"""Values that 0.2.0 packed into text get their own columns, or JSON objects, when its data is migrated."""

import json
import sqlite3
from contextlib import closing
from uuid import uuid7
from zipfile import ZipFile

from tests.boards.maintenance.test_code_migration import RELEASED_HOME


def test_routes_recipients_and_routing_counters_of_a_released_version_are_unpacked(installation):
    ZipFile(RELEASED_HOME).extractall(installation.directory)
    (database_path,) = installation.directory.rglob("crewboard.sqlite3")
    subscription_id = uuid7()
    with closing(sqlite3.connect(database_path)) as database, database:
        (crew_id,) = database.execute("SELECT crew_id FROM boards_task").fetchone()
        for lane in (f"webhook:{subscription_id}", f"notify:{crew_id}:on-call"):
            database.execute(
                "INSERT INTO boards_delivery (id, lane, topic, crew_id, text, status, tries, result, created_at)"
                " VALUES (?, ?, 'migrated', ?, '', 'sent', 1, '', '2027-01-01')",
                [uuid7().hex, lane, crew_id],
            )
        database.execute(
            "INSERT INTO routing_dailytally (crew_id, day, counts) VALUES (?, '2020-01-01', ?)",
            [crew_id, json.dumps({"audits": 3, "cards\tllm": 2, "confused\tbilling\t": 1})],
        )

    installation.run_command("key", "list")

    with closing(sqlite3.connect(database_path)) as database:
        routes = database.execute("SELECT route, routed_by FROM boards_task").fetchall()
        recipients = set(
            database.execute("SELECT subscription_id, channel FROM boards_delivery WHERE topic = 'migrated'")
        )
        (counts,) = database.execute(
            "SELECT counts FROM routing_dailyroutingcounts WHERE day = '2020-01-01'"
        ).fetchone()
    assert any(routed_by for _, routed_by in routes)
    assert [routed_by for _, routed_by in routes] == [route and json.loads(route)["by"] for route, _ in routes]
    assert recipients == {(subscription_id.hex, None), (None, "on-call")}
    assert json.loads(counts) == [
        {"measure": "audits", "subjects": [], "count": 3},
        {"measure": "cards", "subjects": ["llm"], "count": 2},
        {"measure": "confused", "subjects": ["billing", ""], "count": 1},
    ]
