"""PostgreSQL session parameters, set by statements because PgBouncer rejects the `options` startup parameter."""

from typing import Any
from weakref import WeakSet

from django.db.backends.base.base import BaseDatabaseWrapper

_configured_connections = WeakSet[Any]()


def set_session_parameters(connection: BaseDatabaseWrapper, **_: Any) -> None:
    """Apply the `SESSION_PARAMETERS` entry of the settings of `connection`, once for each driver connection.

    It receives `connection_created`, which Django also sends for every checkout from the connection pool.
    """
    if connection.vendor != "postgresql" or connection.connection in _configured_connections:
        return
    with connection.wrap_database_errors:
        for name, value in connection.settings_dict["SESSION_PARAMETERS"].items():
            connection.connection.execute("SELECT set_config(%s, %s, false)", [name, value])
    _configured_connections.add(connection.connection)
