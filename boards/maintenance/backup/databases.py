"""Context managers that replace the current thread's default database connection during a backup or a restore."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction
from django.db.utils import load_backend

# The usual session parameters end an idle transaction, and a backup or a restore is idle while it waits for the disk.
_NO_TIMEOUTS = {"idle_in_transaction_session_timeout": "0", "tcp_user_timeout": "0"}


@contextmanager
def _override_connection(**overrides: Any) -> Iterator[None]:
    """Replace the default connection with a new one whose settings are updated with `overrides`."""
    original_connection = connections[DEFAULT_DB_ALIAS]
    options = original_connection.settings_dict | overrides
    temporary_connection = load_backend(options["ENGINE"]).DatabaseWrapper(options, DEFAULT_DB_ALIAS)
    connections[DEFAULT_DB_ALIAS] = temporary_connection
    try:
        yield
    finally:
        temporary_connection.close()
        connections[DEFAULT_DB_ALIAS] = original_connection


def _get_unpooled_options() -> dict[str, Any]:
    return {name: value for name, value in connection.settings_dict["OPTIONS"].items() if name != "pool"}


@contextmanager
def use_connection_without_timeouts() -> Iterator[None]:
    with _override_connection(OPTIONS=_get_unpooled_options(), SESSION_PARAMETERS=_NO_TIMEOUTS):
        yield


@contextmanager
def use_snapshot_transaction() -> Iterator[None]:
    """Run the block in a transaction that reads one consistent snapshot and blocks no writer."""
    if connection.vendor == "postgresql":
        from psycopg import IsolationLevel

        isolation: dict[str, Any] = {"isolation_level": IsolationLevel.REPEATABLE_READ}
    else:
        isolation = {"transaction_mode": "DEFERRED"}
    options = _get_unpooled_options() | isolation
    with _override_connection(OPTIONS=options, SESSION_PARAMETERS=_NO_TIMEOUTS), transaction.atomic():
        yield


@contextmanager
def use_temporary_database(path: Path) -> Iterator[None]:
    """Make the SQLite file at `path` the default database for the block."""
    options = {"init_command": "PRAGMA synchronous=OFF"}
    with _override_connection(ENGINE="django.db.backends.sqlite3", NAME=str(path), OPTIONS=options):
        yield
