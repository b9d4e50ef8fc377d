"""Lists the routes of the URL configuration."""

from django.urls import URLPattern, get_resolver


def iter_url_patterns(patterns=None, prefix="/"):
    """Yield the full route and the `URLPattern` of each URL in `patterns`, by default the project's."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(pattern, URLPattern):
            yield f"{prefix}{pattern.pattern}", pattern
        else:
            yield from iter_url_patterns(pattern.url_patterns, f"{prefix}{pattern.pattern}")
