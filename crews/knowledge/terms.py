"""Extracts search terms from text: words without case, accents or English suffixes, each hashed to 32 bits."""

import struct
import threading
import zlib
from functools import lru_cache

import regex
import snowballstemmer

from crews.common.normalization import UNSPACED_SCRIPTS, normalize_for_search

# In an unspaced script, each character and each pair of characters is a term.
_TOKEN_PATTERN = regex.compile(rf"([{UNSPACED_SCRIPTS}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+)", regex.V1)
_IGNORED_CHARACTERS = regex.compile(r"[\u0300-\u036f\p{Cf}]")
_STOP_WORDS = frozenset(
    regex.split(
        " ",
        "a about am an and are as at be been but by can could did do does for from had has have how i if in is it its "
        "me my of on or our please s should so t than that the their them then there these they this to us was we "
        "were what when where which who why will with would you your",
    )
)

_stemmer = snowballstemmer.stemmer("english")
_stemmer_lock = threading.Lock()


def extract_terms(text: str) -> list[int]:
    terms = []
    for unspaced_text, word in _TOKEN_PATTERN.findall(normalize_for_search(text, _IGNORED_CHARACTERS.sub)):
        if unspaced_text:
            terms += [
                _hash_term(unspaced_text[start : start + size])
                for size in (1, 2)
                for start in range(len(unspaced_text) - size + 1)
            ]
        elif word not in _STOP_WORDS:
            terms.append(_hash_term(word[:100]))
    return terms


def pack_terms(terms: list[int]) -> bytes:
    return struct.pack(f"<{len(terms)}I", *terms)


@lru_cache(maxsize=2**15)
def _hash_term(word: str) -> int:
    with _stemmer_lock:
        return zlib.crc32(_stemmer.stemWord(word).encode())
