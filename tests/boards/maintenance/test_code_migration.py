"""Values that 0.2.0 recognised by their English messages get codes when its data is migrated."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

RELEASED_HOME = Path(__file__).parents[2] / "released/0.2.0/home.zip"
REPLY = "The requester has written again:\n<request>Ça va?</request>"
LOOP_WARNING = "You keep making this same call and getting the same result. Do something else, or escalate."
EMPTY_COLLECTION = "Your collection “help” has no documents. Don't guess at what they would say."
DUPLICATE_SUFFIX = "; and a related card asks for the very same call, which approving both would make twice"


def encode_json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def store_messages(database):
    (task_id,) = database.execute("SELECT id FROM boards_task").fetchone()
    route = {"to": "general", "by": "fallback", "confidence": 0.0, "reason": "the classifier failed: a timeout"}
    run = {"unread": [REPLY, "An instruction."]}
    database.execute(
        "UPDATE boards_task SET run = ?, route = ? WHERE id = ?", [encode_json(run), encode_json(route), task_id]
    )
    steps = [
        ("note", {"text": REPLY, "lasting": True}),
        ("note", {"text": EMPTY_COLLECTION, "lasting": False}),
        ("tool", {"name": "get_account", "content": LOOP_WARNING, "failed": True}),
        ("note", {"text": f"Quoted: {REPLY}", "lasting": True}),
    ]
    for seq, (kind, data) in enumerate(steps, 1000):
        database.execute(
            "INSERT INTO boards_step (task_id, seq, kind, data, at, leg, input_tokens, output_tokens, cached_tokens)"
            " VALUES (?, ?, ?, ?, '2027-01-01', 1, 0, 0, 0)",
            [task_id, seq, kind, encode_json(data)],
        )
    database.execute(
        "INSERT INTO boards_event (task_id, seq, kind, data, at, sentence)"
        " VALUES (?, 1000, 'routed', ?, '2027-01-01', ?)",
        [
            task_id,
            encode_json({"by": "fallback"}),
            "The fallback rule sent this to General: the classifier failed: a timeout",
        ],
    )
    database.execute("UPDATE boards_approval SET why = ?", ["amount > 50" + DUPLICATE_SUFFIX])
    database.commit()
    return task_id


def test_messages_stored_by_a_released_version_get_their_codes(installation):
    ZipFile(RELEASED_HOME).extractall(installation.directory)
    (database_path,) = installation.directory.rglob("crewboard.sqlite3")
    with closing(sqlite3.connect(database_path)) as database:
        task_id = store_messages(database)

    installation.run_command("key", "list")

    with closing(sqlite3.connect(database_path)) as database:
        steps = database.execute("SELECT code, data FROM boards_step WHERE seq >= 1000 ORDER BY seq").fetchall()
        run, route = database.execute("SELECT run, route FROM boards_task WHERE id = ?", [task_id]).fetchone()
        (event_data,) = database.execute("SELECT data FROM boards_event WHERE seq = 1000").fetchone()
        approvals = set(database.execute("SELECT why, has_duplicate FROM boards_approval"))
    assert [code for code, _ in steps] == ["requester_reply", "empty_collection", "loop_warning", None]
    assert json.loads(steps[1][1])["collection"] == "help"
    assert json.loads(run)["pending_messages"] == [
        {"text": REPLY, "code": "requester_reply"},
        {"text": "An instruction.", "code": None},
    ]
    assert json.loads(route)["code"] == json.loads(event_data)["code"] == "classifier_failed"
    assert approvals == {("amount > 50", True)}
