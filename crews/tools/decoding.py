"""Decode a reply's bytes as text, in the encoding that they declare or evidently have."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress

_SNIFF_LENGTH = 1024
_BINARY_MEDIA_TYPE = re.compile(r"(image|audio|video|font)/(?!svg)|application/(pdf|g?zip|msword|vnd\.openxml)")
_BINARY_SIGNATURES = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"PK\x03\x04", b"\x1f\x8b")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_INLINE_DECLARATION = re.compile(rb"""(?:^\s*<\?xml[^>]*encoding|<meta[^>]*charset)\s*=\s*["']?([\w.:-]+)""", re.I)
_NON_ASCII_RUN = re.compile(rb"[\x80-\xff]{4}")
# As in browsers: servers that send these labels often mean the superset.
_SUPERSETS = {"iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030"}
_NON_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")


def decode_body(body: bytes, media_type: str = "", charset: str | None = None, is_truncated: bool = False) -> str:
    """Return the text of `body`, or a note that it is binary. `charset` is the one that Content-Type states."""
    if not body:
        return ""
    is_binary = body.startswith(_BINARY_SIGNATURES) or (_BINARY_MEDIA_TYPE.match(media_type) and not charset)
    for text in () if is_binary else _iter_decodings(body, charset, is_truncated):
        sample = text[:_SNIFF_LENGTH]
        if len(_CONTROL_CHARACTER.findall(sample)) <= max(1, len(sample) // 50):
            return text.removeprefix("\ufeff")
    size = f"{'over ' if is_truncated else ''}{len(body):,} bytes"
    description = f"{media_type[:100]}, {size}" if media_type else size
    return f"[The content is binary, or text in an undeclared encoding ({description}), so it is left out.]"


def _iter_decodings(body: bytes, charset: str | None, is_truncated: bool) -> Iterator[str]:
    """Yield each plausible reading of `body`, the most authoritative first."""
    detected_codec = json.detect_encoding(body)  # UTF-8, unless a byte order mark or NUL bytes show UTF-16 or UTF-32
    declaration = _INLINE_DECLARATION.search(body, 0, _SNIFF_LENGTH)
    labels = [charset, declaration[1].decode() if declaration else None]
    declared_codecs = list(filter(None, map(_find_codec, labels)))
    if declaration:  # it was readable as ASCII, so a UTF-16 label is wrong
        declared_codecs = [codec for codec in declared_codecs if not codec.startswith(("utf-16", "utf-32"))]
    for codec in [detected_codec] if body.startswith(_BYTE_ORDER_MARKS) else [*declared_codecs, detected_codec]:
        with suppress(UnicodeError):
            yield codecs.getincrementaldecoder(codec)().decode(body, final=not is_truncated)
    # What remains is either text with a few damaged bytes, or a legacy encoding with no correct label.
    for codec in [*declared_codecs, "utf-8"]:
        text = body.decode(codec, errors="replace")
        non_ascii_count = len(text) - len(text.encode("ascii", errors="ignore"))
        if text.count("\ufffd") * 2 <= non_ascii_count:
            yield text
    if not _NON_ASCII_RUN.search(body):  # Western text has isolated accents; other scripts have long runs
        with suppress(UnicodeError):
            yield body.decode("cp1252")


def _find_codec(label: str | None) -> str | None:
    try:
        "a".encode(label or "")  # raises for a codec that is no text encoding, such as zlib
        name = codecs.lookup(label or "").name
    except LookupError, ValueError:
        return None
    return None if name in _NON_CHARSETS else _SUPERSETS.get(name, name)
