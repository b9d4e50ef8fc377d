"""Parses the manual's pages into code, links and headings."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from crews.api.reference import build_anchor
from docs.generate import GENERATED_MARKER

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
INLINE = "inline"

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@dataclass(frozen=True)
class CodeSnippet:
    language: str
    text: str
    line: int
    heading: str

    @property
    def lines(self):
        """The snippet's lines, with backslash continuations joined."""
        return re.sub(r"\\\n", " ", self.text).splitlines()


@cache
def _parse_markdown(text):
    return MarkdownIt().enable("table").parse(text)


def extract_code(page, *languages):
    """Return the hand-written code blocks and spans of `page` in `languages`. Generated references are skipped."""
    snippets, heading = [], ""
    for previous, token in pairwise(_parse_markdown(page.read_text(encoding="utf-8").partition(GENERATED_MARKER)[0])):
        if previous.type == "heading_open":
            heading = token.content
        if token.type == "fence":
            snippets.append(CodeSnippet(token.info, token.content, token.map[0] + 1, heading))
        spans = [child for child in token.children or () if child.type == "code_inline"]
        snippets += [CodeSnippet(INLINE, span.content, token.map[0] + 1, heading) for span in spans]
    return [code for code in snippets if not languages or code.language in languages]


def extract_links(page):
    spans = [child for token in _parse_markdown(page.read_text(encoding="utf-8")) for child in token.children or ()]
    return [span.attrs[name] for span in spans for name in ("href", "src") if name in span.attrs]


def extract_anchors(page):
    tokens = _parse_markdown(page.read_text(encoding="utf-8"))
    return {build_anchor(token.content) for previous, token in pairwise(tokens) if previous.type == "heading_open"}
