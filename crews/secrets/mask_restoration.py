"""Restoring the original values in redacted text that a user has edited, so that no mask is saved in their place."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from crews.common.exceptions import FieldError, InvalidInputError
from crews.secrets.redaction import Redactor
from crews.secrets.spans import PERSONAL_DATA_MASKS, Mask, Span, apply_masks, merge_spans

_ANY_MASK = re.compile("|".join(map(re.escape, Mask)))
_WORD = re.compile(rf"{_ANY_MASK.pattern}|\w+")
_CONTEXT_LENGTH = 80  # characters on each side of a mask
_MAX_COMPARISON_COUNT = 100_000


@dataclass(frozen=True)
class _Context:
    """The words on each side of a mask, nearest first."""

    before: list[str]
    after: list[str]

    @classmethod
    def from_match(cls, mask: re.Match[str]) -> _Context:
        before = mask.string[max(mask.start() - _CONTEXT_LENGTH, 0) : mask.start()]
        after = mask.string[mask.end() : mask.end() + _CONTEXT_LENGTH]
        return cls(_WORD.findall(before.casefold())[::-1], _WORD.findall(after.casefold()))

    def count_shared_words(self, other: _Context) -> int:
        sides = (zip(self.before, other.before, strict=False), zip(self.after, other.after, strict=False))
        return sum(len(list(takewhile(lambda pair: pair[0] == pair[1], side))) for side in sides)


@dataclass(frozen=True)
class _MaskedValue:
    text: str
    quote: str
    context: _Context


def restore_text(edited: str, original: str, redactor: Redactor, field: str, key: str = "") -> str:
    """Return `edited`, an edit of the redacted `original`, with each mask replaced by the text that it stands for.

    Raise `InvalidInputError` for `field` if a mask stands for nothing, is ambiguous, or would no longer be redacted.
    """
    masks = list(_ANY_MASK.finditer(edited))
    if not masks:
        return edited
    if not any(mask[0] in PERSONAL_DATA_MASKS for mask in masks):
        redactor = redactor.keep_personal_data()  # as the editor may have seen it
    candidates = _find_masked_values(original, redactor, key)
    values = _match_values(masks, candidates, _is_same_layout(edited, redactor.redact_text(original, key)), field)

    restored = ""
    position = 0
    restored_ranges = []
    for mask, value in zip(masks, values, strict=True):
        is_quoted = edited.endswith(value.quote, position, mask.start()) and edited.startswith(value.quote, mask.end())
        quote_length = len(value.quote) if is_quoted else 0
        restored += edited[position : mask.start() - quote_length]
        if value.text != mask[0]:
            restored_ranges.append((len(restored), len(restored) + len(value.text), mask[0]))
        restored += value.text
        position = mask.end() + quote_length
    restored += edited[position:]
    _check_still_redacted(restored_ranges, redactor.find_spans(restored, key), field)
    return restored


def _find_masked_values(original: str, redactor: Redactor, key: str) -> dict[str, list[_MaskedValue]]:
    """Return what each mask of the redacted `original` stands for. One that was typed stands for itself."""
    literal_masks = [Span(*mask.span(), Mask(mask[0])) for mask in _ANY_MASK.finditer(original)]
    spans = merge_spans([*redactor.find_spans(original, key), *literal_masks])
    values = defaultdict(list)
    for span, mask in zip(spans, _ANY_MASK.finditer(apply_masks(original, spans)), strict=True):
        values[mask[0]].append(_MaskedValue(original[span.start : span.end], span.quote, _Context.from_match(mask)))
    return values


def _is_same_layout(edited: str, redacted: str) -> bool:
    """Return whether the edit left everything from the first mask to the last as it was, and added no mask."""

    def extract_masked_part(text: str) -> str:
        masks = list(_ANY_MASK.finditer(text))
        return text[masks[0].start() : masks[-1].end()] if masks else ""

    return extract_masked_part(edited) == extract_masked_part(redacted)


def _match_values(
    masks: Sequence[re.Match[str]], candidates: dict[str, list[_MaskedValue]], is_same_layout: bool, field: str
) -> list[_MaskedValue]:
    """Return the original value of each of `masks`: by position if `is_same_layout`, or else by surrounding words."""
    if is_same_layout:
        remaining = {mask: iter(values) for mask, values in candidates.items()}
        return [next(remaining[mask[0]]) for mask in masks]
    if sum(len(candidates[mask[0]]) for mask in masks) > _MAX_COMPARISON_COUNT:
        raise InvalidInputError(FieldError(field, "has too many masks to edit between them; replace the whole text"))
    return [_choose_value(mask, candidates[mask[0]], field) for mask in masks]


def _choose_value(mask: re.Match[str], candidates: list[_MaskedValue], field: str) -> _MaskedValue:
    """Return the candidate that had the most of the same words around it."""
    if not candidates:
        raise InvalidInputError(
            FieldError(field, f"has the mask {mask[0]}, which stands for nothing here; remove or replace it")
        )
    context = _Context.from_match(mask)
    scores = [context.count_shared_words(candidate.context) for candidate in candidates]
    best_score = max(scores)
    best = [candidate for candidate, score in zip(candidates, scores, strict=True) if score == best_score]
    if len({candidate.text for candidate in best}) > 1:
        hint = "keep the words around it, or type the value"
        raise InvalidInputError(
            FieldError(field, f"has the mask {mask[0]}, which could stand for several values; {hint}")
        )
    return best[0]


def _check_still_redacted(restored_ranges: list[tuple[int, int, str]], spans: list[Span], field: str) -> None:
    """Refuse an edit that would reveal a value, such as a digit typed straight after a card number's mask."""
    index = 0
    for start, end, mask in restored_ranges:
        while index < len(spans) and spans[index].end < end:
            index += 1
        if index == len(spans) or spans[index].start > start:
            hint = "keep the text next to it, or type the value"
            raise InvalidInputError(FieldError(field, f"would reveal the value behind the mask {mask}; {hint}"))


def restore_value(edited: Any, original: Any, redactor: Redactor, field: str, key: str = "") -> Any:
    """Apply `restore_text` throughout the JSON value `edited`. `original` is None for a value that the edit added."""
    if not _ANY_MASK.search(json.dumps(edited)):
        return edited
    if edited == redactor.redact_value(original, key):
        return original
    if isinstance(edited, dict):
        return _restore_object(edited, original if isinstance(original, dict) else {}, redactor, field)
    if isinstance(edited, list):
        return _restore_array(edited, original if isinstance(original, list) else [], redactor, field, key)
    return restore_text(edited, original if isinstance(original, str) else "", redactor, field, key)


def _restore_object(edited: dict[str, Any], original: dict[str, Any], redactor: Redactor, field: str) -> dict[str, Any]:
    original_names = redactor.redact_keys(original)
    restored = {}
    for redacted_name, member in edited.items():
        name = original_names.get(redacted_name) or restore_text(redacted_name, "", redactor, field)
        restored[name] = restore_value(member, original.get(name), redactor, field, name)
    return restored


def _restore_array(edited: list[Any], original: list[Any], redactor: Redactor, field: str, key: str) -> list[Any]:
    """Pair unchanged items by their redacted form, and the others in order if as many are left on each side."""
    unpaired_indexes = defaultdict(list)
    for index, item in reversed(list(enumerate(original))):
        unpaired_indexes[json.dumps(redactor.redact_value(item, key), sort_keys=True)].append(index)
    paired_items = {}
    for index, item in enumerate(edited):
        if indexes := unpaired_indexes[json.dumps(item, sort_keys=True)]:
            paired_items[index] = original[indexes.pop()]
    changed = [index for index in range(len(edited)) if index not in paired_items]
    replaced = sorted(index for indexes in unpaired_indexes.values() for index in indexes)
    if len(changed) == len(replaced):
        paired_items |= {index: original[old_index] for index, old_index in zip(changed, replaced, strict=True)}
    return [restore_value(item, paired_items.get(index), redactor, field, key) for index, item in enumerate(edited)]
