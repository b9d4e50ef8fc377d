"""What outbound HTTP clients share: proxy selection, certificates, the private-address guard and `Retry-After`."""

import ipaddress
import os
import re
import socket
import ssl
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from django.utils.http import parse_http_date_safe
from yarl import URL

from crews.common.threads import detach_thread

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_PRIVATE_DOMAINS = (".localhost", ".localdomain", ".local", ".internal", ".home.arpa", ".lan", ".corp", ".svc")


class PrivateAddressError(Exception):
    """The host is, or resolves to, an address that is not globally routable."""


class UnresolvedHostError(Exception):
    """The DNS lookup of the host failed."""


@dataclass(frozen=True)
class Route:
    """How to connect for one request."""

    url: URL
    proxy_url: str | None = None
    # Set when the host of `url` was replaced with its checked IP address, which rules out DNS rebinding.
    server_hostname: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


def get_unchecked_route(url: URL) -> Route:
    """Return the route to a trusted `url`, whose host may have any address."""
    return Route(url, get_proxy_url(url))


def resolve_route(url: URL, *, allow_private: bool = False) -> Route:
    """Return the route to `url` after a blocking DNS lookup. Raise `PrivateAddressError` or `UnresolvedHostError`."""
    if proxy_url := get_proxy_url(url):
        # The proxy gets the name, which its own rules match. On many networks only the proxy resolves public names.
        with suppress(UnresolvedHostError):
            _resolve_address(url, allow_private)
        return Route(url, proxy_url)
    pinned_url = url.with_host(_resolve_address(url, allow_private))
    return Route(pinned_url, server_hostname=url.raw_host, headers={"Host": url.host_port_subcomponent or ""})


def _resolve_address(url: URL, allow_private: bool) -> str:
    """Return an IP address of the host of `url`, preferring IPv4. Without `allow_private`, all must be public."""
    host = url.raw_host or ""
    try:
        with detach_thread():
            addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, url.port, type=socket.SOCK_STREAM)]
    except OSError, UnicodeError:
        addresses = []
    is_private = not all(map(is_public_address, addresses)) if addresses else _is_private_name(host)
    if is_private and not allow_private:
        raise PrivateAddressError(f"{url.host} is a private address.")
    if not addresses:
        raise UnresolvedHostError(f"The name {url.host} can't be looked up.")
    return min(addresses, key=lambda address: ":" in address)


def _is_private_name(host: str) -> bool:
    """Return whether `host`, which does not resolve here, could only mean a private address to a proxy."""
    name = host.rstrip(".")
    has_numeric_suffix = name.rpartition(".")[2][:1].isdigit()  # no top-level domain starts with a digit
    return "." not in name or has_numeric_suffix or name.endswith(_PRIVATE_DOMAINS)


def is_public_address(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(address) % 2**32) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not (address.is_multicast or address.is_reserved)


def get_proxy_url(url: URL) -> str | None:
    """Return the proxy that `HTTPS_PROXY` or `HTTP_PROXY` names for `url`, unless `NO_PROXY` excludes its host."""
    proxies = urllib.request.getproxies()
    proxy_url = proxies.get(url.scheme)
    if not proxy_url or urllib.request.proxy_bypass(f"{url.raw_host}:{url.port}"):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # urllib matches names and suffixes, but not networks such as 10.0.0.0/8
            if ipaddress.ip_address(url.raw_host or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"


def get_ssl_context() -> ssl.SSLContext:
    """Return a client context that trusts the system's certificates, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`."""
    return _create_ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=1)
def _create_ssl_context(certificate_file: str | None, certificate_directory: str | None) -> ssl.SSLContext:
    import httpx2

    if not (certificate_file or certificate_directory):
        return httpx2.create_ssl_context()  # finds the system's store on macOS and Windows too
    # OpenSSL reads both variables itself. With only one of them set, the other keeps its compiled-in default.
    return ssl.create_default_context()


def parse_retry_after(header: str) -> float | None:
    """Return the seconds to wait from a `Retry-After` value, which is a number of seconds or an HTTP date."""
    if re.fullmatch(r"[0-9]{1,18}", header):
        return float(header)
    timestamp = parse_http_date_safe(header)
    return None if timestamp is None else max(timestamp - time.time(), 0)
