"""The reader for PDF, which divides a document by its pages and bookmarks."""

import re
from collections import defaultdict
from contextlib import closing

from pypdfium2 import PdfDocument, PdfiumError, raw

from crews.knowledge.formats.pdf.page import PageReader
from crews.knowledge.sections import DocumentErrorCode, Outline, UnreadableDocumentError, collapse_whitespace

_MAX_SCANNED_PAGE_TEXT_LENGTH = 20  # a scanner may add this many characters to an image, such as a page number


def read_pdf(content: bytes, outline: Outline) -> None:
    """Add the PDF in `content` to `outline`, with its bookmarks as headings and a warning for scanned pages."""
    document = _open_pdf(content)
    outline.pages = len(document)
    bookmarks = defaultdict(list)
    for bookmark in document.get_toc():
        if (target := bookmark.get_dest()) and (title := bookmark.get_title().strip()):
            bookmarks[target.get_index()].append((bookmark.level, title))
    _flatten_form_values(document)
    scanned_pages = []
    has_text = False
    page_reader = PageReader()
    for index, page in enumerate(document):
        with closing(page):
            text = page_reader.read_page(page)
            has_little_text = len(collapse_whitespace(text)) <= _MAX_SCANNED_PAGE_TEXT_LENGTH
            if has_little_text and next(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]), None):
                scanned_pages.append(str(index + 1))
            else:
                has_text |= bool(text.strip())
        for level, title in bookmarks[index]:
            title_pattern = r"\s*".join(map(re.escape, title.split()))
            if line := re.search(rf"(?im)^[\d. ]*{title_pattern} *$", text):
                _add_paragraphs(outline, text[: line.start()], index + 1)
                text = text[line.end() :]
            outline.add_heading(level, title)
        _add_paragraphs(outline, text, index + 1)
    if not has_text:
        reason = "it has no text, as with a scan; run text recognition (OCR) on it first"
        raise UnreadableDocumentError(DocumentErrorCode.SCAN, reason, pages=len(document))
    if scanned_pages:
        page_list = ", ".join(scanned_pages[:10])
        if len(scanned_pages) > 10:
            page_list += f" and {len(scanned_pages) - 10} more"
        outline.warnings.append(f"Pages that are only pictures were not read: {page_list}.")


def _open_pdf(content: bytes) -> PdfDocument:
    try:
        return PdfDocument(content)
    except PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise UnreadableDocumentError(
                DocumentErrorCode.ENCRYPTED, "it is protected by a password; save a copy without one"
            ) from None
        raise


def _flatten_form_values(document: PdfDocument) -> None:
    """Flatten the form fields of `document`, whose values are otherwise not part of a page's text."""
    document.init_forms()
    for page in document if document.formenv else ():
        with closing(page):
            page.flatten()


def _add_paragraphs(outline: Outline, text: str, page: int) -> None:
    """Add `text` to `outline` as paragraphs. A PDF has only lines, so split where a sentence ends a line."""
    for paragraph in re.split(r"(?<=[.!?。؟]) *\n|\n *\n", text):
        outline.add_block(paragraph.strip(), page)
