"""Ranges of text to redact, and the masks that replace them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Mask(StrEnum):
    SECRET = "[secret]"
    HIDDEN = "[hidden]"
    CARD_NUMBER = "[card number]"
    EMAIL_ADDRESS = "[email address]"
    PHONE_NUMBER = "[phone number]"
    IBAN = "[IBAN]"
    ID_NUMBER = "[ID number]"
    BIRTH_DATE = "[date of birth]"


PERSONAL_DATA_MASKS = frozenset({Mask.EMAIL_ADDRESS, Mask.PHONE_NUMBER, Mask.IBAN, Mask.ID_NUMBER, Mask.BIRTH_DATE})


class Span(NamedTuple):
    start: int
    end: int
    mask: Mask
    quote: str = ""  # written around the mask when it replaces a JSON value that is not a string


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return `spans` in order, with overlapping ones joined under the mask of the earliest and longest."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end)
    return merged


def apply_masks(text: str, spans: Iterable[Span]) -> str:
    """Replace each of `spans`, which must be in order and disjoint, with its mask."""
    pieces: list[str] = []
    position = 0
    for span in spans:
        pieces += [text[position : span.start], span.quote, span.mask, span.quote]
        position = span.end
    return "".join([*pieces, text[position:]])
