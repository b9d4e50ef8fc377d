"""Transports that limit the size of an MCP message, which the SDK doesn't, and keep its decimal numbers exact."""

import asyncio
import codecs
import json
from collections.abc import AsyncIterator
from contextvars import ContextVar
from encodings import utf_8
from typing import TYPE_CHECKING

import httpx2
from yarl import URL

from crews.common import exact_json
from crews.common.network import PrivateAddressError, UnresolvedHostError, get_proxy_url, get_ssl_context, resolve_route

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MAX_MESSAGE_BYTES = 16_000_000
MESSAGE_TOO_LARGE = "the reply is over 16 MB"

# The SDK reports only that the connection closed, so the cause is recorded in the context that opened it.
limit_violations: ContextVar[list[str]] = ContextVar("limit_violations")


STDIO_CODEC = "crewboard_mcp_stdio"


def _mark_structured_content(message_bytes: bytes) -> bytes:
    """Return a JSON-RPC message with the decimals of its `structuredContent` marked, and anything else unchanged."""
    if b'"structuredContent"' not in message_bytes:
        return message_bytes
    try:
        message = exact_json.loads(message_bytes.decode())
        result = message["result"]
        result["structuredContent"] = exact_json.mark_decimals(result["structuredContent"])
        return json.dumps(message).encode()
    except ValueError, RecursionError, LookupError, TypeError:
        return message_bytes


class McpTransport(httpx2.AsyncHTTPTransport):
    def __init__(self, url: str, is_public_only: bool) -> None:
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=4)
        super().__init__(verify=get_ssl_context(), proxy=get_proxy_url(URL(url)), limits=limits)
        self._is_public_only = is_public_only

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        extensions = dict(request.extensions)
        if self._is_public_only:
            try:
                route = await asyncio.to_thread(resolve_route, URL(str(url), encoded=True))
            except (PrivateAddressError, UnresolvedHostError) as error:
                raise httpx2.ConnectError(str(error), request=request) from error
            url = httpx2.URL(str(route.url))
            extensions["sni_hostname"] = route.server_hostname
        content = exact_json.unmark_decimals((await request.aread()).decode()).encode()
        headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"]
        outgoing = httpx2.Request(request.method, url, headers=headers, content=content, extensions=extensions)
        response = await super().handle_async_request(outgoing)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        is_event_stream = response.headers.get("Content-Type", "").lower().startswith("text/event-stream")
        if request.method == "POST" or is_event_stream:  # a resumed call's result comes in a GET's event stream
            response.stream = _MarkedBody(response.stream, is_event_stream, limits_total=request.method == "POST")
        return response


class _MarkedBody(httpx2.AsyncByteStream):
    """A response body in which the decimals of `structuredContent` are marked, so that the SDK keeps their digits.

    `MAX_MESSAGE_BYTES` applies to the whole body if `limits_total` is set, and otherwise to each line.
    """

    def __init__(self, stream: httpx2.AsyncByteStream, is_event_stream: bool, limits_total: bool) -> None:
        self._stream = stream
        self._is_event_stream = is_event_stream
        self._limits_total = limits_total

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending = bytearray()
        total_size = 0
        async for chunk in self._stream:
            pending += chunk
            total_size += len(chunk)
            if (total_size if self._limits_total else len(pending)) > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(MESSAGE_TOO_LARGE)
            if self._is_event_stream and (b"\n" in chunk or b"\r" in chunk):
                lines = bytes(pending).splitlines(keepends=True)
                pending = bytearray(b"" if lines[-1].endswith((b"\n", b"\r")) else lines.pop())
                yield b"".join(map(_mark_event_line, lines))
        yield bytes(pending) if self._is_event_stream else _mark_structured_content(bytes(pending))

    async def aclose(self) -> None:
        await self._stream.aclose()


def _mark_event_line(line: bytes) -> bytes:
    field, colon, value = line.partition(b":")
    if field != b"data":
        return line
    message = value.rstrip(b"\r\n")
    return field + colon + _mark_structured_content(message) + value[len(message) :]


class _StdioDecoder(utf_8.IncrementalDecoder):
    """Return whole lines only. The codec is the only part of a process's streams that the SDK lets a caller choose."""

    def __init__(self, errors: str = "strict") -> None:
        super().__init__(errors)
        self._pending = bytearray()

    def decode(self, input: ReadableBuffer, final: bool = False) -> str:
        first, *others = bytes(input).split(b"\n")
        self._pending += first
        if len(self._pending) > MAX_MESSAGE_BYTES:
            limit_violations.get([]).append(MESSAGE_TOO_LARGE)
            raise ConnectionAbortedError(MESSAGE_TOO_LARGE)
        if not others:
            return ""
        lines = [bytes(self._pending), *others[:-1]]
        self._pending = bytearray(others[-1])
        return b"".join(_mark_structured_content(line) + b"\n" for line in lines).decode(errors=self.errors)


def _encode_stdio(input: str, errors: str = "strict") -> tuple[bytes, int]:
    return exact_json.unmark_decimals(input).encode(errors=errors), len(input)


_CODEC = codecs.CodecInfo(_encode_stdio, utf_8.decode, incrementaldecoder=_StdioDecoder, name=STDIO_CODEC)
codecs.register({STDIO_CODEC: _CODEC}.get)
