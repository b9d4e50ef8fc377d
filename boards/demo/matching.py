"""Text matching by shared word stems, which the demo's scripted model uses in place of a language model."""

import re
from collections.abc import Mapping

import snowballstemmer

_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a about all am an and any are as at be but by can could do does for from get have how i if in is it me my "
        "need not of on or our please that the this to us want was we what when which who why with you your",
    )
)


def extract_stems(text: str) -> set[str]:
    words = [word for word in re.findall(r"\w\w+", text.lower()) if word not in _STOP_WORDS]
    return set(snowballstemmer.stemmer("english").stemWords(words))


def find_best_match(text: str, descriptions: Mapping[str, str]) -> str | None:
    """Return the key of `descriptions` whose value shares the most stems with `text`, or None if none shares any."""
    stems = extract_stems(text)
    overlap_counts = {key: len(stems & extract_stems(description)) for key, description in descriptions.items()}
    return max(overlap_counts, key=overlap_counts.__getitem__) if any(overlap_counts.values()) else None
