"""Finding the values of named fields in JSON text, which may be truncated, quoted in prose or nested in a string."""

import re
from collections.abc import Collection, Iterator

from crews.secrets.spans import Mask, Span

_SCALAR = re.compile(r"-?\d[\d.eE+-]*|true|false|null")
_TOKEN = re.compile(r'\\++"?|["\[\]{}]')


def compile_field_pattern(names: Collection[str]) -> re.Pattern[str]:
    """Return a pattern for any of `names` as a JSON key. Its group `quote` is the key's closing quote, as escaped."""
    alternatives = "|".join(map(re.escape, names))
    return re.compile(rf'"(?:{alternatives})(?P<quote>\\*+")\s*+:\s*+', re.IGNORECASE)


def find_field_values(text: str, field_pattern: re.Pattern[str]) -> Iterator[Span]:
    """Yield the value of each key that `field_pattern` matches. A truncated one runs to the end of `text`."""
    position = 0
    while key := field_pattern.search(text, position):
        start = key.end()
        quote = key["quote"]
        end = _find_value_end(text, start, quote)
        if end is not None and text.startswith(quote, start):
            yield Span(start + len(quote), end - len(quote), Mask.HIDDEN)
        else:
            yield Span(start, end or len(text), Mask.HIDDEN, quote)
        position = end or len(text)


def _find_value_end(text: str, start: int, quote: str) -> int | None:
    """Return the index after the JSON value at `start`, or None if it is incomplete. `quote` delimits its strings."""
    if scalar := _SCALAR.match(text, start):
        return scalar.end()
    if not text.startswith((quote, "[", "{"), start):
        return None
    depth = 0
    is_in_string = False
    for token in _TOKEN.finditer(text, start):
        symbol = token[0]
        # Each level of nesting doubles the backslashes, so an escaped backslash takes 2 * len(quote) characters.
        if symbol.endswith('"') and len(symbol) % (2 * len(quote)) == len(quote):
            is_in_string = not is_in_string
        elif not is_in_string and symbol in ("[", "{"):
            depth += 1
        elif not is_in_string and symbol in ("]", "}"):
            depth -= 1
        if depth == 0 and not is_in_string:
            return token.end()
    return None
