"""The HTTP client: the limit on a response's size, certificates and proxies."""

import asyncio
import gzip
import ssl
import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from ipaddress import ip_address

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from crews.providers.call import call_model
from crews.providers.messages import ModelCall, ModelCallError
from crews.providers.names import PROVIDERS
from tests.crews.providers.conftest import QUESTION
from tests.crews.providers.protocols import CHAT
from tests.crews.providers.test_streaming import call_with_callback

MEGABYTE = b"x" * 2**20
BODY_MEGABYTES = 64


@cache
def compress_body():
    return gzip.compress(MEGABYTE * BODY_MEGABYTES, compresslevel=1)


def send_large_body(status=200, is_compressed=False):
    chunks = [compress_body()] if is_compressed else [MEGABYTE] * BODY_MEGABYTES

    async def respond(request):
        headers = {"Content-Type": "text/event-stream"} | ({"Content-Encoding": "gzip"} if is_compressed else {})
        await (response := web.StreamResponse(status=status, headers=headers)).prepare(request)
        with suppress(ConnectionError):
            for chunk in chunks:
                await response.write(chunk)
        return response

    return respond


@pytest.mark.parametrize("on_text", [None, print], ids=["plain", "streamed"])
def test_response_over_the_limit_is_a_failure_that_names_the_limit(server, protocol, on_text):
    with pytest.raises(ModelCallError, match="larger than 8 MB"):
        call_with_callback(server, protocol, send_large_body(), on_text)


@pytest.mark.parametrize(("status", "on_text"), [(200, None), (200, print), (500, None)])
def test_compressed_response_is_not_expanded_past_the_limit(server, status, on_text):
    server.call_model(CHAT, CHAT.build_response("The libraries are loaded."))
    respond = send_large_body(status, is_compressed=True)
    tracemalloc.start()
    try:
        with pytest.raises(ModelCallError, match="larger than"):
            call_with_callback(server, CHAT, respond, on_text)
        assert tracemalloc.get_traced_memory()[1] < len(MEGABYTE) * BODY_MEGABYTES / 2
    finally:
        tracemalloc.stop()


@pytest.fixture
def certificate_path(server, tmp_path, monkeypatch):
    """Make `server` use TLS with a self-signed certificate, and return that certificate's path."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "certificate.pem"
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private_key)
    server.ssl_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.ssl_context.load_cert_chain(path)
    server.url = server.url.replace("http:", "https:")
    for provider in PROVIDERS.values():
        monkeypatch.setenv(provider.url_variable, server.url)
    return path


def test_certificate_is_trusted_only_through_ssl_cert_file(server, protocol, certificate_path, monkeypatch):
    assert server.get_call_error(protocol, protocol.build_response("Hi.")).kind == "unreachable"
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    assert server.call_model(protocol, protocol.build_response("Hi.")).text == "Hi."


@pytest.mark.parametrize(
    ("proxy_prefix", "no_proxy", "tunnel_count"),
    [("http://", "", 1), ("", "", 1), ("http://ann:secret@", "", 1), ("http://", "other.example, 127.0.0.1", 0)],
)
def test_https_proxy_is_used_unless_no_proxy_lists_the_host(
    server, certificate_path, monkeypatch, proxy_prefix, no_proxy, tunnel_count
):
    connect_requests = []

    async def copy_bytes(reader, writer):
        with suppress(ConnectionError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
        writer.close()

    async def open_tunnel(reader, writer):
        connect_requests.append(await reader.readuntil(b"\r\n\r\n"))
        server_reader, server_writer = await asyncio.open_connection(*server.listener.getsockname())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy_bytes(reader, server_writer), copy_bytes(server_reader, writer))

    async def send_call():
        async with (
            await asyncio.start_server(open_tunnel, "127.0.0.1") as proxy,
            server.respond_with(CHAT.build_response("Hi.")),
        ):
            monkeypatch.setenv("HTTPS_PROXY", f"{proxy_prefix}127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
            return await call_model(ModelCall(CHAT.model, QUESTION, 500, 30))

    for variable in ("https_proxy", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    assert asyncio.run(send_call()).text == "Hi."
    assert len(connect_requests) == tunnel_count
    assert (b"Proxy-Authorization: Basic" in b"".join(connect_requests)) == ("@" in proxy_prefix)
