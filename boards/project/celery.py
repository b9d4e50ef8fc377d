"""The Celery application, isolated from every other Celery application in the same environment or Redis."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings


@contextmanager
def _hide_celery_variables() -> Iterator[None]:
    """Remove the `CELERY_*` environment variables, and restore them for Python tools that use Celery themselves."""
    hidden_variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("CELERY_")}
    try:
        yield
    finally:
        os.environ.update(hidden_variables)


with _hide_celery_variables():  # these modules read some of the variables on import
    import celery.worker.state  # noqa: F401
    from celery import Celery


def get_redis_key_prefix() -> str:
    return f"{settings.REDIS_NAMESPACE}:celery:"


def _build_configuration() -> dict[str, Any]:
    """Return the `CELERY_*` settings under Celery's names, except the broker's URL.

    `inspect conf`, `report` and Flower show every value, so Celery must not be given Django's other settings.
    """
    names = [name for name in dir(settings) if name.startswith("CELERY_") and name != "CELERY_BROKER_URL"]
    return {name.removeprefix("CELERY_").lower(): getattr(settings, name) for name in names}


class IsolatedCelery(Celery):
    """Celery prefers `CELERY_BROKER_URL`, `CELERY_RESULT_BACKEND` and similar variables to its configuration."""

    backend_cls = "disabled"

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        transport_options = dict(options.pop("transport_options", None) or {})
        if settings.EMBEDDED:
            options["transport"] = "boards.project.memory_transport:Transport"
        else:
            transport_options["global_keyprefix"] = get_redis_key_prefix()
        return super().connection_for_read(settings.CELERY_BROKER_URL, transport_options=transport_options, **options)

    connection_for_write = connection_for_read


celery_app = IsolatedCelery(
    "crewboard",
    loader="celery.loaders.app:AppLoader",  # the default, which `CELERY_LOADER` would replace
    fixups=[],  # Celery's Django fix-up would close the connection pool after every task
)
celery_app.config_from_object(_build_configuration())
