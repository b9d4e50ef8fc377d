"""The full-text index over `Wording`, which each database keeps up to date by itself.

On SQLite, a later migration that rebuilds boards_wording drops its triggers, and must create them again.
"""

from typing import Any

from django.db import migrations

_ADD = "INSERT INTO boards_search (rowid, words) VALUES (new.id, new.words);"
_REMOVE = "INSERT INTO boards_search (boards_search, rowid, words) VALUES ('delete', old.id, old.words);"
_STATEMENTS = {
    "sqlite": [
        "CREATE VIRTUAL TABLE boards_search USING fts5(words, content=boards_wording, content_rowid=id, "
        "detail=none, columnsize=0, tokenize=\"ascii tokenchars '#@'\")",
        f"CREATE TRIGGER wording_added AFTER INSERT ON boards_wording BEGIN {_ADD} END",
        f"CREATE TRIGGER wording_removed AFTER DELETE ON boards_wording BEGIN {_REMOVE} END",
        f"CREATE TRIGGER wording_changed AFTER UPDATE ON boards_wording BEGIN {_REMOVE} {_ADD} END",
    ],
    "postgresql": [
        "CREATE INDEX boards_search ON boards_wording USING gin (array_to_tsvector(string_to_array(btrim(words), ' ')))"
    ],
}


def create_index(apps: Any, schema_editor: Any) -> None:
    for statement in _STATEMENTS[schema_editor.connection.vendor]:
        schema_editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("boards", "0001_initial")]
    operations = [migrations.RunPython(create_index)]
