"""A forward proxy and a TLS server on loopback, with host names that only the tests resolve."""

import asyncio
import socket
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.certificates import create_certificate
from tests.support.loopback import _get_event_loop


class TcpRelay:
    """Passes each connection on to `upstream_url`, a loopback server of the test."""

    def __init__(self, upstream_url, ssl_context=None):
        self._upstream_port = urlsplit(upstream_url).port
        starting = asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=ssl_context)
        self._server = asyncio.run_coroutine_threadsafe(starting, _get_event_loop()).result()
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.port}"

    async def read_preamble(self, reader, writer):
        return b""

    async def _relay(self, reader, writer):
        preamble = await self.read_preamble(reader, writer)
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", self._upstream_port)
        upstream_writer.write(preamble)
        await asyncio.gather(_copy_stream(reader, upstream_writer), _copy_stream(upstream_reader, writer))

    def close(self):
        _get_event_loop().call_soon_threadsafe(self._server.close)


class Proxy(TcpRelay):
    """Records each connection's first request. Whatever host that names, it connects only to `upstream_url`."""

    def __init__(self, upstream_url):
        self.request_heads = []
        super().__init__(upstream_url)

    async def read_preamble(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.request_heads.append(head.decode())
        if not head.startswith(b"CONNECT"):
            return head
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return b""


async def _copy_stream(reader, writer):
    with suppress(OSError):
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()
    writer.close()


def create_server_context(directory, host):
    """Return the path of a new self-signed certificate for `host`, and a server context that presents it."""
    certificate = create_certificate(directory, host)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.path, certificate.key_path)
    return certificate.path, context


def install_resolver(monkeypatch):
    """Return a dict of host name to IP address that replaces DNS. Any other name but localhost fails to resolve."""
    addresses, real_getaddrinfo = {"localhost": "127.0.0.1", "127.0.0.1": "127.0.0.1"}, socket.getaddrinfo

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        host = host.decode() if isinstance(host, bytes) else host
        return real_getaddrinfo(addresses.get(host, host), port, family, type, proto, socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return addresses
