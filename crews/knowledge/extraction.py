"""Extracts the text of a file. Parsers run in a child process, so that no file can stall or exhaust the server."""

import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path, PurePath

from crews.common.threads import detach_thread
from crews.knowledge.sections import DocumentErrorCode, Section, UnreadableDocumentError

MAX_DOCUMENT_BYTES = 25 * 2**20
PARSE_TIMEOUT_SECONDS = 120
MAX_PARSER_MEMORY_BYTES = 2**30
DOCUMENT_FORMATS = {
    ".md": "markdown",
    ".markdown": "markdown",
    ".txt": "text",
    ".text": "text",
    ".log": "text",
    ".rst": "text",
    ".json": "text",
    ".html": "html",
    ".htm": "html",
    ".csv": "csv",
    ".tsv": "csv",
    ".pdf": "pdf",
    ".docx": "word",
}

_parser_semaphore = threading.BoundedSemaphore(2)


@dataclass(frozen=True, slots=True)
class ParsedDocument:
    sections: list[Section]
    warnings: list[str]  # sentences about the parts that gave no text
    pages: int = 0  # of a PDF

    @property
    def text(self) -> str:
        """The whole document, with its headings as in Markdown."""
        parts = []
        previous_headings: list[str] = []
        for section in self.sections:
            for depth, title in enumerate(section.headings, 1):
                if section.headings[:depth] != previous_headings[:depth]:
                    parts.append(f"{'#' * depth} {title}")
            parts += section.blocks
            previous_headings = section.headings
        return "\n\n".join(parts)


def get_document_format(name: str) -> str | None:
    return DOCUMENT_FORMATS.get(PurePath(name).suffix.lower())


def read_document(
    content: bytes,
    name: str,
    timeout_seconds: float = PARSE_TIMEOUT_SECONDS,
    max_memory_bytes: int = MAX_PARSER_MEMORY_BYTES,
) -> ParsedDocument:
    """Parse `content` in the format that `name` implies, or raise `UnreadableDocumentError`.

    This blocks, so call it outside the event loop and outside any transaction.
    """
    if len(content) > MAX_DOCUMENT_BYTES:
        raise UnreadableDocumentError(
            DocumentErrorCode.TOO_LARGE, f"it is over the limit of {MAX_DOCUMENT_BYTES // 2**20} MB", name
        )
    if not (document_format := get_document_format(name)):
        raise UnreadableDocumentError(
            DocumentErrorCode.UNSUPPORTED, f"its name must end with one of {', '.join(DOCUMENT_FORMATS)}", name
        )
    limits = [str(int(timeout_seconds) + 1), str(max_memory_bytes)]
    command = [sys.executable, "-m", "crews.knowledge.parser_process", document_format, *limits]
    try:
        with detach_thread(), _parser_semaphore:
            process = subprocess.run(
                command, input=content, capture_output=True, timeout=timeout_seconds, cwd=Path(__file__).parents[2]
            )
    except subprocess.TimeoutExpired:
        raise UnreadableDocumentError(
            DocumentErrorCode.TOO_COMPLEX, f"it takes over {timeout_seconds:g} s to read; split it", name
        ) from None
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line[:200] or f"code {process.returncode}"
        reason = f"its reader stopped ({cause}); split it, or save it again"
        raise UnreadableDocumentError(DocumentErrorCode.TOO_COMPLEX, reason, name)
    result = json.loads(process.stdout)
    if "code" in result:
        raise UnreadableDocumentError(DocumentErrorCode(result["code"]), result["reason"], name, result.get("pages", 0))
    return ParsedDocument([Section(*section) for section in result["sections"]], result["warnings"], result["pages"])
