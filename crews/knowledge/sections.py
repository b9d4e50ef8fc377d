"""The structure of a parsed document: sections of text blocks under headings."""

from dataclasses import dataclass
from enum import StrEnum

from crews.common.exceptions import ApplicationError


@dataclass(frozen=True, slots=True)
class Section:
    headings: list[str]  # from the outermost to its own
    blocks: list[str]  # paragraphs, list items, tables
    page: int | None = None


class DocumentErrorCode(StrEnum):
    TOO_LARGE = "too_large"
    UNSUPPORTED = "unsupported"
    ENCODING = "encoding"
    EMPTY = "empty"
    SCAN = "scan"
    ENCRYPTED = "encrypted"
    DAMAGED = "damaged"
    TOO_COMPLEX = "too_complex"


class UnreadableDocumentError(ApplicationError):
    """No text can be extracted from a document."""

    def __init__(self, code: DocumentErrorCode, reason: str, name: str = "The file", pages: int = 0) -> None:
        super().__init__(f"{name} can't be read: {reason}.")
        self.code = code
        self.reason = reason
        self.pages = pages  # the page count of a scan, which a model may still read as images


class Outline:
    """Collects text blocks into sections, under the currently open headings."""

    def __init__(self) -> None:
        self.sections: list[Section] = []
        self.warnings: list[str] = []
        self.pages = 0
        self._open_headings: list[tuple[int, str]] = []
        self._is_heading_empty = False  # nothing has come under the latest heading

    def add_heading(self, level: int, title: str) -> None:
        """Open the heading `title`, closing any open heading of the same or a deeper `level`."""
        if not (title := collapse_whitespace(title)):
            return
        if self._open_headings and level <= self._open_headings[-1][0]:
            self.flush_heading()
        self._open_headings = [*(heading for heading in self._open_headings if heading[0] < level), (level, title)]
        self._is_heading_empty = True

    def add_block(self, text: str, page: int | None = None) -> None:
        if not text.strip():
            return
        headings = [title for _, title in self._open_headings]
        if not self.sections or (self.sections[-1].headings, self.sections[-1].page) != (headings, page):
            self.sections.append(Section(headings, [], page))
        self.sections[-1].blocks.append(text)
        self._is_heading_empty = False

    def flush_heading(self) -> None:
        """Convert the latest heading to a text block if it has no content: authors use headings for emphasis too."""
        if self._is_heading_empty:
            self.add_block(self._open_headings.pop()[1])


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
