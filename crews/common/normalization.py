"""Text normalisation that routing, name matching and the search indexes share.

Stored indexes, hashes and trained routers depend on the exact output of these functions.
"""

import unicodedata
from collections.abc import Callable

# The contents of a `regex` character class. These scripts put no space between words, or join particles to them.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


def normalize_case_and_spacing(text: str) -> str:
    """Casefold `text` and collapse its whitespace, so that duplicate messages compare equal."""
    return " ".join(text.casefold().split())


def normalize_case_and_forms(text: str) -> str:
    """Casefold `text` and replace its compatibility characters, such as ligatures and full-width letters."""
    return unicodedata.normalize("NFKC", text).casefold()


def normalize_for_search(text: str, replace_ignored: Callable[[str, str], str]) -> str:
    """Casefold `text`, replace its compatibility characters, and remove the characters that an index ignores.

    `replace_ignored` is the `sub` method of a pattern for those characters. It is applied to decomposed text, in which
    each accent is a separate character.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", replace_ignored("", unicodedata.normalize("NFKD", text)))
    return text.casefold()
