"""The child process that parses one document.

It reads bytes from standard input, and writes JSON to standard output.
"""

import json
import os
import sys
import unicodedata
from contextlib import suppress
from importlib import import_module
from typing import Any

from crews.common.text import sanitize_text
from crews.knowledge.sections import DocumentErrorCode, Outline, UnreadableDocumentError

MAX_CHARACTERS = 75_000_000  # a small file can unpack to far more
_READER_MODULES = {
    "text": "plain",
    "csv": "plain",
    "markdown": "markup",
    "html": "markup",
    "word": "word",
    "pdf": "pdf.reader",
}


def parse_document(document_format: str, content: bytes) -> dict[str, Any]:
    """Parse `content` as `document_format`, and return its sections, warnings and page count as JSON values."""
    outline = Outline()
    module = import_module(f"crews.knowledge.formats.{_READER_MODULES[document_format]}")
    reader = getattr(module, f"read_{document_format}")
    try:
        if content:
            reader(content, outline)
    except UnreadableDocumentError, MemoryError:
        raise
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UnreadableDocumentError(
            DocumentErrorCode.ENCODING, f"line {line} is not UTF-8; save it as UTF-8"
        ) from None
    except Exception as error:  # parsers raise arbitrary exceptions for a damaged file
        raise UnreadableDocumentError(
            DocumentErrorCode.DAMAGED, f"it is damaged, or is not what its name says ({str(error)[:100]})"
        ) from None
    outline.flush_heading()
    if not outline.sections:
        raise UnreadableDocumentError(DocumentErrorCode.EMPTY, "it holds no text")
    if sum(len(block) for section in outline.sections for block in section.blocks) > MAX_CHARACTERS:
        raise UnreadableDocumentError(
            DocumentErrorCode.TOO_LARGE, f"it holds over {MAX_CHARACTERS:,} characters; split it"
        )
    sections = [
        [_normalize_texts(section.headings), _normalize_texts(section.blocks), section.page]
        for section in outline.sections
    ]
    return {"sections": sections, "warnings": outline.warnings, "pages": outline.pages}


def _normalize_texts(texts: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", sanitize_text(text)) for text in texts]


def _set_resource_limits(cpu_seconds: int, max_memory_bytes: int) -> None:
    """Limit this process's CPU time and memory. The time limit also ends a child whose parent was killed."""
    if sys.platform != "win32":
        import resource

        os.nice(3)  # tasks have priority, but a much higher value would make a busy machine time out
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        with suppress(ValueError):  # macOS has no such limit
            resource.setrlimit(resource.RLIMIT_AS, (max_memory_bytes, max_memory_bytes))


def main(document_format: str, cpu_seconds: int, max_memory_bytes: int) -> None:
    """Parse standard input as `document_format`, and write the result or the error to standard output."""
    _set_resource_limits(cpu_seconds, max_memory_bytes)
    try:
        result = parse_document(document_format, sys.stdin.buffer.read())
    except UnreadableDocumentError as error:
        result = {"code": error.code, "reason": sanitize_text(error.reason), "pages": error.pages}
    except MemoryError:
        reason = f"it takes over {max_memory_bytes // 2**20:,} MB of memory to read; split it"
        result = {"code": DocumentErrorCode.TOO_COMPLEX, "reason": reason}
    sys.stdout.write(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
