"""The HTTP transport for webhooks and Slack."""

import ssl
from functools import lru_cache
from typing import TYPE_CHECKING

from django.conf import settings
from yarl import URL

from crews.common import network

if TYPE_CHECKING:
    import httpx2

DELIVERY_TIMEOUT_SECONDS = 15  # the minimum that Standard Webhooks recommends


class DeliveryError(Exception):
    """A failed delivery attempt. The message gives the cause and contains no secret; `final` rules out a retry."""

    def __init__(
        self,
        message: str,
        retry_after: float | None = None,
        final: bool = False,
        response_body: bytes = b"",
        status_code: int | None = None,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.final = final
        self.response_body = response_body
        self.status_code = status_code  # of the HTTP response, if there was one


class PrivateRecipientError(DeliveryError):
    """The recipient's host is a private address, which the installation does not allow."""


def resolve_webhook_route(url: URL) -> network.Route:
    """Return the route to a webhook's `url`. Raise `DeliveryError` if its host is private or does not resolve."""
    try:
        return network.resolve_route(url, allow_private=settings.CREWBOARD_PRIVATE_WEBHOOKS)
    except network.PrivateAddressError as error:
        raise PrivateRecipientError(f"{error} To allow those, set CREWBOARD_PRIVATE_WEBHOOKS=true.") from None
    except network.UnresolvedHostError as error:
        raise DeliveryError(str(error)) from None


@lru_cache(maxsize=4)
def _get_client(proxy_url: str | None, ssl_context: ssl.SSLContext) -> httpx2.Client:
    import httpx2

    return httpx2.Client(
        timeout=DELIVERY_TIMEOUT_SECONDS,
        # A keep-alive connection could be reused for another host name at the same address, unverified.
        limits=httpx2.Limits(max_keepalive_connections=0),
        headers={"User-Agent": "Crewboard"},
        proxy=proxy_url,
        verify=ssl_context,
        trust_env=False,
    )


def post_json(
    url: str, body: bytes, headers: dict[str, str], read_response: bool = False, is_webhook: bool = False
) -> bytes:
    """POST `body` to `url` without following redirects. Raise `DeliveryError` unless the status is 2xx.

    With `read_response`, return the start of the response body. Otherwise the body is not read, so a slow or broken one
    can't cause a delivered message to be resent. `is_webhook` applies the private-address guard.
    """
    import httpx2

    try:
        route = resolve_webhook_route(URL(url)) if is_webhook else network.get_unchecked_route(URL(url))
        default_headers = {
            "Content-Type": "application/json; charset=utf-8",
            "Accept-Encoding": "identity",
            **route.headers,
        }
        with _get_client(route.proxy_url, network.get_ssl_context()).stream(
            "POST",
            str(route.url),
            content=body,
            headers=default_headers | headers,
            extensions={"sni_hostname": route.server_hostname},
        ) as response:
            content = next(response.iter_raw(2**18), b"") if read_response else b""
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise DeliveryError(f"It could not be reached ({type(error).__name__}).") from None
    if response.is_success:
        return content
    retry_after = network.parse_retry_after(response.headers.get("Retry-After", ""))
    raise DeliveryError(
        f"It answered {response.status_code}.",
        retry_after,
        final=response.status_code == 410,
        response_body=content,
        status_code=response.status_code,
    )
