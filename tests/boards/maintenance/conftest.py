import pytest
from django.core.management import call_command

from tests.boards.management.conftest import crewboard  # noqa: F401
from tests.support.browser import chromium, people  # noqa: F401
from tests.support.loopback import wait_until


@pytest.fixture
def dump_tables(db):
    """A function that returns every row that a backup would contain, by table."""
    from boards.maintenance.backup.tables import get_applied_migrations, get_backup_models

    tables = get_backup_models(get_applied_migrations())
    return lambda: {label: list(table._base_manager.order_by("pk").values()) for label, table in tables.items()}


@pytest.fixture
def wipe_installation(app):
    """A function that stops the worker, empties the database and clears this process's caches."""
    from boards.cards.runtime_config import _runtime_config_cache
    from boards.engine.commit.writer import writer

    def wipe():
        app.stop_worker()
        wait_until(lambda: writer.is_idle)
        call_command("flush", interactive=False, reset_sequences=False, inhibit_post_migrate=True, verbosity=0)
        writer.committer.task_cache.clear()
        _runtime_config_cache.clear()

    return wipe
