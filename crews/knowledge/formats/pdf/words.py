"""Extracts the words of a PDF page, with their positions."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

from pypdfium2 import PdfMatrix, PdfTextPage, raw

from crews.knowledge.formats.pdf.bidi import RTL_CHARACTER, convert_to_logical_order, count_rtl_word_surplus

_HYPHEN_AT_LINE_END = "\ufffe"  # as PDFium gives it
_WORD = re.compile(r"[^\s\ufffe]+\ufffe?")
_PRESENTATION_FORM = re.compile("[\ufb1d-\ufdff\ufe70-\ufefc]")
_LOGICAL_LIGATURE = re.compile("ل[اآأإ]|ا?لله")
# Gaps between glyphs, as fractions of their height:
_MIN_SPACE_GAP = 0.1  # where PDFium also reports a space
_CERTAIN_SPACE_GAP = 0.35


@dataclass(slots=True)
class Word:
    glyphs: Sequence[str]  # from left to right
    left: float
    bottom: float
    right: float
    top: float
    line_number: int
    index: int  # of its first character in the page's text
    is_upright: bool = True  # false if it is rotated against most of the page

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def center_x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def center_y(self) -> float:
        return (self.bottom + self.top) / 2


class PageText:
    """`words` are in the order that they were drawn. `rotation` maps the page to coordinates where they are upright."""

    def __init__(self, text_page: PdfTextPage) -> None:
        self._handle = text_page.raw
        self._box = raw.FS_RECTF()
        self.text = self._read_characters(text_page)
        self.is_rtl = bool(RTL_CHARACTER.search(self.text)) and count_rtl_word_surplus(self.text) > 0
        lines = list(re.finditer(r"\S[^\r\n]*", self.text))
        angles = [self._get_angle(line.start()) for line in lines]
        self._angle = Counter(angles).most_common(1)[0][0] if angles else 0
        self.rotation = PdfMatrix().rotate(self._angle, ccw=True)
        self.words: list[Word] = []
        for line_number, (line, angle) in enumerate(zip(lines, angles, strict=True)):
            words = self._read_line(line, line_number)
            self.words += words if angle == self._angle else [replace(word, is_upright=False) for word in words]

    def join_words(self, words: Sequence[Word]) -> str:
        """Return the text of `words`, which are on one line, in logical order."""
        text = " ".join("".join(word.glyphs) for word in words)
        if RTL_CHARACTER.search(text):
            glyphs = [glyph for word in sorted(words, key=attrgetter("left")) for glyph in (" ", *word.glyphs)]
            text = convert_to_logical_order(glyphs[1:], self.is_rtl)
            text = _PRESENTATION_FORM.sub(lambda form: unicodedata.normalize("NFKC", form[0]), text)
        return text.replace(f"{_HYPHEN_AT_LINE_END} ", "").replace(_HYPHEN_AT_LINE_END, "-")

    def _read_characters(self, text_page: PdfTextPage) -> str:
        """Return a string whose indexes are PDFium's character indexes."""
        text: str = text_page.get_text_range()
        if len(text) == (character_count := text_page.count_chars()):
            return text
        codes = (raw.FPDFText_GetUnicode(self._handle, index) for index in range(character_count))
        text = "".join(chr(code) if 0 < code <= 0x10FFFF else " " for code in codes)
        return text.replace("\x02", _HYPHEN_AT_LINE_END)

    def _get_angle(self, index: int) -> int:
        """Return the clockwise rotation of the character at `index`, to the nearest 90 degrees."""
        return round(math.degrees(raw.FPDFText_GetCharAngle(self._handle, index)) / 90) % 4 * 90

    def _get_box(self, index: int) -> tuple[float, float, float, float]:
        box = self._box
        raw.FPDFText_GetLooseCharBox(self._handle, index, box)
        bounds: tuple[float, float, float, float] = (box.left, box.bottom, box.right, box.top)
        return self.rotation.on_rect(*bounds) if self._angle else bounds

    def _read_line(self, line: re.Match[str], line_number: int) -> list[Word]:
        if RTL_CHARACTER.search(line[0]):
            return list(_assemble_words(self._read_glyphs(line, line_number), self.text))
        matches = _WORD.finditer(self.text, line.start(), line.end())
        return [word for match in matches for word in self._read_word(match.start(), match.end(), line_number)]

    def _read_word(self, start: int, end: int, line_number: int) -> Iterator[Word]:
        """Yield the characters from `start` to `end` as one word for each line that they are on.

        PDFium puts no line break between short cells that are one above the other, so 5 above 7 would read as 57.
        """
        while start < end:
            left, bottom, _, top = self._get_box(start)
            stop = end
            last_box = self._get_box(end - 1)
            if last_box[3] < (middle := (bottom + top) / 2) and self._get_angle(start) == self._angle:
                stop = next((index for index in range(start + 1, end) if self._get_box(index)[3] < middle), end)
                last_box = self._get_box(stop - 1)
            text = self.text[start:stop].encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins pairs
            yield Word(text, left, bottom, max(left, last_box[2]), top, line_number, start)
            start = stop

    def _read_glyphs(self, line: re.Match[str], line_number: int) -> list[Word]:
        """Return one `Word` for each glyph, from left to right. PDFium's own order depends on the file's producer."""
        characters = [
            Word(self.text[index], *self._get_box(index), line_number, index) for index in range(*line.span())
        ]
        marks = [character for character in characters if unicodedata.category(character.glyphs[0]) == "Mn"]
        bases = [character for character in characters if _is_base_character(character)]
        glyphs = []
        for _, group in groupby(bases, key=attrgetter("left", "right")):  # a ligature's letters share one box
            ligature = list(group)
            glyphs.append(replace(ligature[0], glyphs=_join_ligature([character.glyphs[0] for character in ligature])))
        letters = [glyph for glyph in glyphs if glyph.glyphs[0].isalpha()]
        for mark in marks if letters else ():
            letter = min(letters, key=lambda character: abs(character.center_x - mark.center_x))
            letter.glyphs = "".join([*letter.glyphs, *mark.glyphs])
        return sorted(glyphs, key=attrgetter("center_x"))


def _is_base_character(character: Word) -> bool:
    """Exclude marks, direction controls, and the spaces without a width that PDFium inserts."""
    text = character.glyphs[0]
    return character.right > character.left if text.isspace() else unicodedata.category(text) not in ("Mn", "Cf")


def _join_ligature(letters: list[str]) -> str:
    """Restore the order of a ligature's letters, which PDFium reverses unless they come from a presentation form."""
    text = "".join(letters)
    return text if _LOGICAL_LIGATURE.fullmatch(text) or not RTL_CHARACTER.match(text) else text[::-1]


def _assemble_words(glyphs: list[Word], page_text: str) -> Iterator[Word]:
    """Group `glyphs`, which are sorted from left to right, into words."""
    group: list[Word] = []
    for glyph in glyphs:
        is_space = glyph.glyphs[0].isspace()
        if group and (is_space or _is_word_boundary(group[-1], glyph, page_text)):
            yield _merge_glyphs(group)
            group = []
        if not is_space:
            group.append(glyph)
    if group:
        yield _merge_glyphs(group)


def _is_word_boundary(previous: Word, glyph: Word, page_text: str) -> bool:
    gap = (glyph.left - previous.right) / max(previous.height, glyph.height, 1)
    start, end = sorted((previous.index, glyph.index))
    return gap > _CERTAIN_SPACE_GAP or (gap > _MIN_SPACE_GAP and " " in page_text[start:end])


def _merge_glyphs(glyphs: list[Word]) -> Word:
    return replace(
        glyphs[0],
        glyphs=["".join(glyph.glyphs) for glyph in glyphs],
        bottom=min(glyph.bottom for glyph in glyphs),
        right=glyphs[-1].right,
        top=max(glyph.top for glyph in glyphs),
        index=min(glyph.index for glyph in glyphs),
    )
