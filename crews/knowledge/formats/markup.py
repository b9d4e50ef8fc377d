"""Readers for HTML, and for Markdown, which is converted to HTML."""

import re
from typing import Any

from lxml import etree  # type: ignore[import-untyped]

from crews.knowledge.formats.html_tables import HEADING_TAGS, Element, format_html_table, is_data_table
from crews.knowledge.formats.plain import decode_text
from crews.knowledge.pipe_tables import is_table
from crews.knowledge.sections import DocumentErrorCode, Outline, UnreadableDocumentError, collapse_whitespace

_NON_CONTENT_TAGS = {"head", "script", "style", "template", "noscript", "svg", "nav"}
_BLOCK_TAG = re.compile(
    "address|article|aside|blockquote|caption|d[dlt]|details|div|fig.*|footer|form|h[1-6r]|header|li|main|[ou]l|p|pre"
    "|section|summary|table|t[dhr]"
)
_TABLE_TAG = re.compile(r"</?(?:table|thead|tbody|tfoot|tr|td|th)[\s>]", re.IGNORECASE)
_ENCODING_DECLARATION = re.compile(rb"<meta[^<>]+charset\s*=|<\?xml[^<>]+encoding", re.IGNORECASE)


def read_html(content: bytes, outline: Outline) -> None:
    read_markup(content if _ENCODING_DECLARATION.search(content, 0, 4096) else decode_text(content), outline)


def read_markdown(content: bytes, outline: Outline) -> None:
    from markdown_it import MarkdownIt

    text = re.sub(r"\A---\n(.*?\n)---\n", r"\1\n", decode_text(content), flags=re.DOTALL)  # front matter is no heading
    # The only HTML that is parsed is a table, so that `<your key>` stays in the text.
    parser = MarkdownIt("js-default", {"html": True}).disable("html_inline")
    parser.block.ruler.at("html_block", _parse_table_block, {"alt": ["paragraph", "reference", "blockquote"]})
    read_markup(parser.render(re.sub(r"(?ms)^<!--.*?-->", "", text)), outline)


def _parse_table_block(state: Any, start_line: int, end_line: int, silent: bool) -> bool:
    """Apply markdown-it's rule for an HTML block, if the block starts with one of a table's tags."""
    from markdown_it.rules_block import html_block

    is_table_tag = _TABLE_TAG.match(state.src, state.bMarks[start_line] + state.tShift[start_line])
    return bool(is_table_tag) and html_block(state, start_line, end_line, silent)


def read_markup(html: bytes | str, outline: Outline) -> None:
    """Add the headings and blocks of `html` to `outline`, using only its main element if it has one."""
    encoding = "utf-8" if isinstance(html, str) else None
    parser = etree.HTMLParser(encoding=encoding, huge_tree=True, remove_comments=True, remove_pis=True)
    page = etree.fromstring(html.encode(errors="replace") if isinstance(html, str) else html, parser)
    for error in parser.error_log.filter_from_fatals():  # the parser stops there, and returns a partial tree
        raise UnreadableDocumentError(
            DocumentErrorCode.DAMAGED, f"it can't be read past line {error.line} ({error.message.strip()[:100]})"
        )
    if page is None:
        return
    for element in [node for node in page.iter() if _is_not_content(node)]:
        element.clear(keep_tail=True)
    main_element = next((node for node in page.iter() if node.tag == "main" or node.get("role") == "main"), None)
    visitor = _HtmlVisitor(outline)
    for part in [main_element] if main_element is not None else [page, *page.itersiblings()]:
        visitor.visit_children(part)
    visitor.end_block()


def _is_not_content(element: Element) -> bool:
    is_anchor = element.tag == "a" and "headerlink" in element.get("class", "").split()
    return is_anchor or element.tag in _NON_CONTENT_TAGS or element.get("role") in ("navigation", "search")


def _get_element_text(element: Element) -> str:
    return "".join(element.itertext())


class _HtmlVisitor:
    """Walks an HTML tree, and adds its headings and blocks of text to an `Outline`."""

    def __init__(self, outline: Outline, is_in_cell: bool = False) -> None:
        self.outline = outline
        self.is_in_cell = is_in_cell
        self.fragments: list[str] = []
        self.bullet = ""

    def end_block(self) -> None:
        """Add the pending text fragments to the outline as one block."""
        text = "".join(self.fragments).strip()
        if not is_table(text):  # Markdown renders a table with no header as a paragraph
            text = collapse_whitespace(text)
        if text:
            self.outline.add_block(self.bullet + text)
            self.bullet = ""
        self.fragments = []

    def visit_children(self, parent: Element) -> None:
        start = parent.get("start", "")
        number = int(start) if start.isdecimal() else 1
        self.fragments.append(parent.text or "")
        for child in parent:
            if child.tag == "li":
                self.end_block()
                self.bullet = f"{number}. " if parent.tag == "ol" else "- "
                number = number + 1
            self.visit_element(child)
            self.fragments.append(child.tail or "")

    def visit_element(self, element: Element) -> None:
        tag = str(element.tag)
        is_block = _BLOCK_TAG.fullmatch(tag) is not None
        if is_block:
            self.end_block()
        if tag in HEADING_TAGS and not self.is_in_cell:
            self.outline.add_heading(int(tag[1]), _get_element_text(element))
        elif tag == "pre":
            self.outline.add_block(
                "\n".join(line.rstrip() for line in _get_element_text(element).strip("\r\n").splitlines())
            )
        elif tag == "table" and is_data_table(element):
            self.visit_table(element)
        elif tag in ("br", "img"):
            self.fragments.append(f" {element.get('alt', '')} ")
        elif tag == "input" and element.get("type") in ("checkbox", "radio"):
            self.fragments.append("[ ] " if element.get("checked") is None else "[x] ")
        elif tag == "sup" and _get_element_text(element)[:1].isdigit():  # 20 with the footnote 1 is not 201
            self.fragments.append(f"^{_get_element_text(element)}")
        elif tag in ("s", "del", "strike"):  # such as an old price
            self.fragments.append(f"~~{_get_element_text(element)}~~")
        else:
            self.visit_children(element)
            link = element.get("href", "")
            if link.startswith(("http://", "https://")) and link != _get_element_text(element):
                self.fragments.append(f" ({link})")
        if is_block:
            self.end_block()

    def visit_table(self, table: Element) -> None:
        for caption in table.iterchildren("caption"):
            self.visit_element(caption)
        self.outline.add_block(format_html_table(table, _read_html_cell))


def _read_html_cell(cell: Element) -> str:
    visitor = _HtmlVisitor(Outline(), is_in_cell=True)
    visitor.visit_children(cell)
    visitor.end_block()
    return " ".join(block for section in visitor.outline.sections for block in section.blocks)
