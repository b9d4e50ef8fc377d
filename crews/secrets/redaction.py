"""Redacting secrets, card numbers, personal data and a crew's listed fields and patterns from what is shown."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from copy import copy
from typing import Any, Self

from crews.secrets.account_numbers import find_card_numbers
from crews.secrets.json_fields import compile_field_pattern, find_field_values
from crews.secrets.personal_data import find_digit_runs, find_email_addresses, find_personal_numbers
from crews.secrets.secret_masking import find_secrets
from crews.secrets.services import MAX_SECRET_LENGTH
from crews.secrets.spans import Mask, Span, apply_masks, merge_spans

# How far past a cut the text is read, since a value that was cut in two would not be recognised.
TRUNCATION_MARGIN = MAX_SECRET_LENGTH
_MIN_REDACTED_NUMBER = 10**5


class Redactor:
    def __init__(
        self,
        secrets: Iterable[str],
        fields: Iterable[str] = (),
        patterns: Iterable[Any] = (),
        redacts_personal_data: bool = True,
    ) -> None:
        self._secrets = tuple(secrets)
        self._patterns = list(patterns)
        self._fields = {name.rpartition(".")[2].casefold() for name in fields}
        self._field_pattern = compile_field_pattern(self._fields) if self._fields else None
        self._redacts_personal_data = redacts_personal_data
        self._exempt_addresses: Container[str] = ()

    def keep_personal_data(self) -> Self:
        """Return a copy that redacts everything except personal data."""
        redactor = copy(self)
        redactor._redacts_personal_data = False
        return redactor

    def keep_addresses(self, addresses: Container[str]) -> Self:
        """Return a copy that doesn't treat the e-mail addresses in `addresses` as personal data."""
        redactor = copy(self)
        redactor._exempt_addresses = addresses
        return redactor

    def redact_text(self, text: str, key: str = "") -> str:
        """Redact `text`. If it is a JSON value, `key` is its key, which may label a number in it."""
        return apply_masks(text, self.find_spans(text, key))

    def redact_prefix(self, text: str, length: int) -> str:
        """Redact the first `length` characters of `text`, and drop the rest."""
        spans = self.find_spans(text[: length + TRUNCATION_MARGIN])
        return apply_masks(text[:length], (span for span in spans if span.start < length))

    def redact_value(self, value: Any, key: str = "") -> Any:
        """Redact any JSON value. `key` is its key in the enclosing object, if there is one."""
        if key and key.casefold() in self._fields:
            return Mask.HIDDEN.value
        match value:
            case str():
                return self.redact_text(value, key)
            case dict():
                return {
                    redacted_name: self.redact_value(value[name], name)
                    for redacted_name, name in self.redact_keys(value).items()
                }
            case list():
                return [self.redact_value(item, key) for item in value]
            case int() | float() if value >= _MIN_REDACTED_NUMBER:
                redacted = self.redact_text(str(value), key)
                return value if redacted == str(value) else redacted
        return value

    def redact_keys(self, names: Iterable[str]) -> dict[str, str]:
        """Map each redacted name to its original in `names`. Names that become equal are numbered."""
        originals = {}
        counts = Counter[str]()
        for name in names:
            redacted = self.redact_text(name)
            counts[redacted] += 1
            originals[redacted if counts[redacted] == 1 else f"{redacted} ({counts[redacted]})"] = name
        return originals

    def find_spans(self, text: str, key: str = "") -> list[Span]:
        """Return the parts of `text` to redact, in order and disjoint."""
        return merge_spans(self._find_overlapping_spans(text, key))

    def _find_overlapping_spans(self, text: str, key: str) -> Iterator[Span]:
        if self._field_pattern:
            yield from find_field_values(text, self._field_pattern)
        yield from find_secrets(text, self._secrets)
        for pattern in self._patterns:
            yield from (Span(match.start(), match.end(), Mask.HIDDEN) for match in pattern.finditer(text) if match[0])
        for start, end in find_digit_runs(text):
            yield from find_card_numbers(text, start, end)
            if self._redacts_personal_data:
                yield from find_personal_numbers(text, start, end, key)
        if self._redacts_personal_data:
            addresses = find_email_addresses(text)
            yield from (span for span in addresses if text[span.start : span.end] not in self._exempt_addresses)
