"""Checking and replacing the characters that SQLite or PostgreSQL can't store."""

import re

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def is_storable(text: str) -> bool:
    return _UNSTORABLE.search(text) is None


def sanitize_text(text: str) -> str:
    """Replace NUL, which PostgreSQL refuses, and lone surrogates, which UTF-8 can't encode."""
    return _UNSTORABLE.sub("\ufffd", text)
