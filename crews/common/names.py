"""Matching names regardless of spelling, and suggesting corrections."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable
from itertools import islice

from crews.common.normalization import normalize_case_and_forms

PERSON = "person"


def normalize_name(name: str) -> str:
    """Remove the case, spacing and punctuation of `name`, so that `Tier 2`, `tier-2` and `'TIER_2'` are equal."""
    return "".join(
        character for character in normalize_case_and_forms(name) if unicodedata.category(character)[0] in "LMN"
    )


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return "; did you mean …?" with the closest of `valid_names` to `name`, or "" if none is close."""
    names_by_normalized = {normalize_name(candidate): candidate for candidate in valid_names}
    closest = difflib.get_close_matches(normalize_name(name[:100]), names_by_normalized, n=1, cutoff=0.7)
    return f"; did you mean {names_by_normalized[closest[0]]}?" if closest else ""


def format_unknown_name_hint(name: str, valid_names: Collection[str]) -> str:
    """Return the suffix of an error about `name`: the closest of `valid_names` or, if none is close, the first 20."""
    return format_suggestion(name, valid_names) or f"; there are: {', '.join(islice(valid_names, 20)) or 'none'}"
