import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

RELEASED_HOME = Path(__file__).parents[2] / "released/0.1.0/home.zip"


def test_upgrade_under_the_wrong_secret_key_is_refused_before_anything_is_migrated(installation):
    ZipFile(RELEASED_HOME).extractall(installation.directory)
    (database,) = installation.directory.rglob("crewboard.sqlite3")
    installation.environment |= {"CREWBOARD_SECRET_KEY": "another key", "DATABASE_URL": "", "REDIS_URL": ""}

    assert "another secret key" in installation.run_command("key", "list", check=False).stderr
    with closing(sqlite3.connect(database)) as stored:
        applied = stored.execute("SELECT name FROM django_migrations WHERE app = 'crews'").fetchall()
    assert applied == [("0001_initial",)]
