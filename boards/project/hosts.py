"""Validation of the `Host` header, for HTTP and WebSocket requests.

A page on any site can reach a local server by pointing its own DNS name at the server's address (DNS rebinding). Such a
request carries that name, so only configured names and values that involve no DNS record are accepted.
"""

import ipaddress
from typing import Any

from channels.middleware import BaseMiddleware
from django.conf import settings
from django.http.request import split_domain_port, validate_host

from boards.realtime.consumers import RejectingConsumer


def is_allowed_host(host: str) -> bool:
    """Return whether the server answers to `host`, the value of a `Host` header."""
    domain, _ = split_domain_port(host)
    if not domain:
        return False
    if settings.CONFIGURED_HOSTS:
        return validate_host(domain, settings.ALLOWED_HOSTS)
    return validate_host(domain, settings.LOOPBACK_HOSTS) or _is_ip_address(domain)


def _is_ip_address(domain: str) -> bool:
    try:
        ipaddress.ip_address(domain.removeprefix("[").removesuffix("]"))
    except ValueError:
        return False
    return True


class WebSocketHostValidator(BaseMiddleware):
    """Reject the handshake of a WebSocket whose `Host` header is not allowed."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> Any:
        host = b",".join(value for name, value in scope["headers"] if name == b"host").decode("latin-1")
        application: Any = self.inner if is_allowed_host(host) else RejectingConsumer.as_asgi()
        return await application(scope, receive, send)
