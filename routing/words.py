"""Matching whole words and phrases in a message, in any case and script."""

from dataclasses import dataclass

import regex

from crews.common.normalization import UNSPACED_SCRIPTS, normalize_case_and_forms, normalize_case_and_spacing

# A word may begin or end anywhere in an unspaced script, so its characters do not count as letters.
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}ー]]"
_WORD_CHARACTER = rf"[{_LETTER}\p{{N}}]"
_LETTER_PATTERN = regex.compile(_LETTER, regex.V1)
_INVISIBLE_CHARACTERS = regex.compile(r"[\u00ad\u200b-\u200f\u2060\ufeff]|(?<=i)\u0307")


def normalize_for_matching(text: str) -> str:
    if not text.isascii():
        text = _INVISIBLE_CHARACTERS.sub("", normalize_case_and_forms(text)).replace("’", "'")
    return normalize_case_and_spacing(text)


@dataclass(frozen=True)
class Phrase:
    stem: str
    pattern: regex.Pattern

    def matches_message(self, message: str) -> bool:
        """Return whether the phrase occurs in `message`, which must come from `normalize_for_matching`."""
        return self.stem in message and self.pattern.search(message) is not None


def compile_phrase(text: str) -> Phrase:
    """Compile the rule phrase `text` to a pattern that matches it as whole words, with an optional English plural."""
    stem = normalize_for_matching(text)
    ending = ""
    if regex.search(r"[a-z][^aeiou\W]y$", stem):
        stem, ending = stem[:-1], "(?:ys?|ies)"
    elif regex.search(r"(?:s|x|z|ch|sh)$", stem):
        ending = "(?:es)?"
    elif regex.search(r"[a-z]{2}$", stem):
        ending = "s?"
    literal = regex.escape(stem)
    # The look-behind comes after the literal, so that the search can jump from one occurrence to the next.
    before = f"(?<!{neighbour}{literal})" if (neighbour := _get_boundary_class(stem[:1])) else ""
    after = f"(?!{neighbour})" if (neighbour := _get_boundary_class(stem[-1:])) else ""
    return Phrase(stem, regex.compile(literal + before + ending + after, regex.V1))


def _get_boundary_class(edge: str) -> str:
    """Return the class of characters that must not be adjacent to `edge`, a phrase's first or last character.

    For example, `invoice` matches in `invoice5678`, but `404` matches in neither `14040` nor `a404`.
    """
    return _WORD_CHARACTER if edge.isdigit() else _LETTER if _LETTER_PATTERN.match(edge) else ""
