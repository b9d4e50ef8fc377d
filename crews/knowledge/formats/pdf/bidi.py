"""Converts a line from visual order, left to right as it is drawn, to logical order, as it is typed.

Unicode's bidirectional algorithm defines only the opposite conversion. This module inverts its common cases.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

RTL_CHARACTER = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")

# These patterns match a string with one class letter for each glyph; see `_classify_glyph`.
_LTR_RUN = re.compile(r"\$?(?:N[^RAL]{0,40})?L(?:[^RA]*[LN][%$]?)?|\$?N(?:[.-]?N)*[%$]?")
_RTL_RUN = re.compile(r"[RA](?:[^L]*[RA])?")
_HYPHENATED_ARABIC_NUMBER = re.compile(r"[N.]+(?:-[N.]+)+(?=[^LRA]{0,40}A)")
_BRACKET_PAIRS = (("(", ")"), ("[", "]"), ("{", "}"))
_SENTENCE_ENDS = ".!?؟:"


def count_rtl_word_surplus(text: str) -> int:
    """Return the number of right-to-left words in `text`, less the number of left-to-right ones."""
    counts = Counter(_classify_glyph(word) for word in re.findall(r"[^\W\d_]+", text))
    return counts["R"] + counts["A"] - counts["L"]


def convert_to_logical_order(glyphs: Sequence[str], is_rtl_page: bool) -> str:
    """Reorder `glyphs`, each of which is a letter with its marks, a ligature or a space."""
    classes = "".join(map(_classify_glyph, glyphs))
    if _is_rtl_line(glyphs, classes, is_rtl_page):
        ordered = _reverse_rtl_run(glyphs, classes)
    else:
        ordered = list(glyphs)
        for run in _RTL_RUN.finditer(classes):
            ordered[run.start() : run.end()] = _reverse_rtl_run(glyphs[run.start() : run.end()], run[0])
    return _orient_brackets("".join(ordered))


@cache
def _classify_glyph(glyph: str) -> str:
    """Return L, R or A (Arabic) for a letter, N for a digit, `.` `-` `%` or `$` for part of a number, or a space."""
    if glyph in "%٪":
        return "%"
    classes = {"L": "L", "R": "R", "AL": "A", "EN": "N", "AN": "N", "CS": ".", "ES": "-", "ET": "$"}
    return classes.get(unicodedata.bidirectional(glyph[0]), " ")


def _is_rtl_line(glyphs: Sequence[str], classes: str, is_rtl_page: bool) -> bool:
    """Estimate whether the line of `glyphs` is right-to-left, since a PDF does not record paragraph direction."""
    letters = re.sub("[^LRA]", "", classes)
    if "L" not in letters:
        return True
    rtl_surplus = count_rtl_word_surplus("".join(glyphs))
    score = 2 * ((rtl_surplus > 0) - (rtl_surplus < 0))
    score += sum(-1 if letter == "L" else 1 for letter in (letters[0], letters[-1]))
    score += 4 * ((glyphs[0] in _SENTENCE_ENDS) - (glyphs[-1] in _SENTENCE_ENDS))
    return score + (2.5 if is_rtl_page else -2.5) > 0


def _reverse_rtl_run(glyphs: Sequence[str], classes: str) -> list[str]:
    """Reverse `glyphs`, except within numbers and left-to-right phrases."""
    ordered = list(glyphs)
    # After Arabic letters, the parts of 10-20 or of 2027-01-09 are themselves drawn from right to left.
    classes = _HYPHENATED_ARABIC_NUMBER.sub(lambda number: number[0].replace("-", " "), classes)
    for run in _LTR_RUN.finditer(classes):
        ordered[run.start() : run.end()] = reversed(ordered[run.start() : run.end()])
    return ordered[::-1]


def _orient_brackets(text: str) -> str:
    """Choose each bracket from its spacing, since producers differ on whether they store the mirrored one."""
    for opening, closing in _BRACKET_PAIRS:
        bracket = f"[{re.escape(opening + closing)}]"
        text = re.sub(rf"(?<!\S){bracket}(?=[^\s.,;:!?،؟])", opening, text)
        text = re.sub(rf"(?<=\S){bracket}(?=[\s.,;:!?،؟]|$)", closing, text)
    return text
