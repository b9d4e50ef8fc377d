"""The site's base URL, for links that are built outside a request, as in notifications and commands."""

from contextlib import suppress

from django.conf import settings

_SITE_URL_FILENAME = "address"  # in the data directory


def save_site_url(url: str) -> None:
    """Store the server's `url` at startup, since no other process knows its port."""
    with suppress(OSError):  # with a database server, the data directory may not exist
        (settings.CREWBOARD_HOME / _SITE_URL_FILENAME).write_text(url, encoding="utf-8")


def get_site_url() -> str:
    """Return `CREWBOARD_URL`, or else the URL that the server saved, or else the default local URL."""
    path = settings.CREWBOARD_HOME / _SITE_URL_FILENAME
    with suppress(OSError):
        if url := settings.CREWBOARD_URL or path.read_text(encoding="utf-8"):
            return url
    return "http://127.0.0.1:8000"
