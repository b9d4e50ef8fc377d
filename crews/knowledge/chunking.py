"""Splits sections into passages. No passage crosses a heading or a page, and only an oversized block is split."""

import re
import zlib
from collections.abc import Iterator

from crews.knowledge.pipe_tables import is_table, split_table
from crews.knowledge.sections import Section

MAX_PASSAGE_LENGTH = 700  # characters; about what a small embedding model reads
MAX_HEADING_LENGTH = 200
_ANCHOR_INTERVAL_BLOCKS = 32
_SPLIT_PATTERNS = (r"(?<=[.!?])(?=\s)|(?<=[。！？])", r"(?<=\n)", r"(?<=\s)")  # in order of preference


def format_heading(section: Section) -> str:
    return " › ".join(section.headings)[-MAX_HEADING_LENGTH:]


def split_section(section: Section) -> Iterator[str]:
    """Yield the passages of `section`, each at most `MAX_PASSAGE_LENGTH` characters long."""
    passage = ""
    for block in section.blocks:
        starts_passage = len(section.blocks) > _ANCHOR_INTERVAL_BLOCKS and _is_anchor(block)
        separator = "\n\n" if is_table(block) else "\n"  # so that two tables never read as one
        for chunk in filter(str.strip, _split_block(block)):
            if passage and (starts_passage or len(passage) + len(separator) + len(chunk) > MAX_PASSAGE_LENGTH):
                yield passage.strip()
                passage = ""
            passage = f"{passage}{separator}{chunk}" if passage else chunk
            starts_passage = False
    if passage:
        yield passage.strip()


def _is_anchor(text: str) -> bool:
    """Return whether `text` starts a passage. It depends only on content, so an inserted row shifts few passages."""
    return zlib.crc32(text.encode()) % _ANCHOR_INTERVAL_BLOCKS == 0


def _split_block(block: str) -> Iterator[str]:
    if len(block) > MAX_PASSAGE_LENGTH and is_table(block):
        return split_table(block, MAX_PASSAGE_LENGTH, _is_anchor, _split_text)
    return _split_text(block, MAX_PASSAGE_LENGTH)


def _split_text(text: str, max_length: int, patterns: tuple[str, ...] = _SPLIT_PATTERNS) -> Iterator[str]:
    """Yield chunks of `text` of at most `max_length`, split at the first of `patterns` that makes them fit."""
    if len(text) <= max_length or not patterns:
        yield from (text[start : start + max_length] for start in range(0, len(text), max_length))
        return
    chunk = ""
    parts = (part for segment in re.split(patterns[0], text) for part in _split_text(segment, max_length, patterns[1:]))
    for part in parts:
        if len(chunk) + len(part) > max_length:
            yield chunk
            chunk = ""
        chunk += part
    yield chunk
