"""Recognising payment card numbers and IBANs."""

import re
import string
from collections.abc import Iterator

from crews.secrets.spans import Mask, Span

# A space, which JSON text may hold as an escape.
SPACE = r"(?:[ \t\u00a0\u2009\u202f\u3000]|\\u00[aA]0|\\u202[fF])"

_MIN_CARD_LENGTH = 13
_ISSUED_CARD_NUMBER = re.compile(
    r"""
      4\d{12}(?:\d{3}){0,2}                                             # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | 3[47]\d{13}                                                       # American Express
    | (?:30[0-59]|3[689]\d)\d{11,16}                                    # Diners Club
    | (?:352[89]|35[3-8]\d|220[0-4])\d{12,15}                           # JCB, Mir
    | (?:5[0678]|6\d|8[12])\d{14,17}                                    # Maestro, Discover, UnionPay, RuPay
    | (?:5018|5020|5038|5893|6304|6759|676[1-3])\d{9,11}                # Maestro's shorter numbers
    | (?:8600|9792|9860)\d{12}                                          # Uzcard, Troy, Humo
    """,
    re.VERBOSE,
)
_CARD_GAP = rf"(?:{SPACE}|[\r\n.\-\u2010-\u2015]){{1,3}}"
# A lookahead, so that a candidate that fails doesn't consume the start of one that passes.
_CARD_CANDIDATE = re.compile(
    rf"""
    (?<!\d)(?<!\d\.)
    (?=
        (?P<number>\d{{13,19}}|\d{{4}}{_CARD_GAP}\d{{6}}{_CARD_GAP}\d{{4,5}}|(?:\d{{4}}{_CARD_GAP}){{3}}\d{{1,4}})(?!\d)
        (?P<extension>{_CARD_GAP}\d{{1,3}}(?!\d))?
    )
    """,
    re.VERBOSE,
)
_NON_DIGITS = re.compile(r"\\u\w{4}|\D")
_DOUBLED_DIGITS = str.maketrans("0123456789", "0246813579")
_UUID_LENGTH = 36
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?!\d)", re.IGNORECASE)

_IBAN_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_PATTERNS = {
    country: pattern
    for length, countries in _IBAN_COUNTRIES_BY_LENGTH.items()
    for pattern in [re.compile(rf"\w{{4}}(?:(?:{SPACE}|-)?[A-Za-z0-9]){{{length - 4}}}(?![A-Za-z0-9])")]
    for country in countries.split()
}
_MAX_IBAN_WIDTH = 42  # characters, with a space after each group of four
_IBAN_START = re.compile(r"[A-Za-z](?:(?<![A-Za-z0-9].)|(?<=\\[nrt].))[A-Za-z][0-9]{2}")
_IBAN_SEPARATOR = re.compile(f"{SPACE}|-")
_PRINTED_IBAN = re.compile(rf"[A-Z]{{2}}\d\d(?:{SPACE}[A-Z\d]{{4}})+(?:{SPACE}[A-Z\d]{{1,3}})?")
_LETTER_VALUES = str.maketrans({letter: str(value) for value, letter in enumerate(string.ascii_uppercase, 10)})


def extract_digits(text: str) -> str:
    """Return the digits of `text`, in ASCII, without those of its escapes."""
    digits = _NON_DIGITS.sub("", text)
    return digits if digits.isascii() else "".join(str(int(digit)) for digit in digits)


def is_card_number(digits: str) -> bool:
    """Return whether `digits` has an issuer's prefix, a length that the issuer uses and a valid Luhn checksum."""
    if not _ISSUED_CARD_NUMBER.fullmatch(digits):
        return False
    return sum(map(int, digits[-1::-2] + digits[-2::-2].translate(_DOUBLED_DIGITS))) % 10 == 0


def find_card_numbers(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the payment card numbers in the run of digits from `start` to `end`."""
    if end - start < _MIN_CARD_LENGTH:
        return
    for candidate in _CARD_CANDIDATE.finditer(text, start, end):
        for number_end in (candidate.end("number"), candidate.end("extension")):
            if number_end > 0 and is_card_number(extract_digits(text[candidate.start() : number_end])):
                if not _is_part_of_identifier(text, candidate.start(), number_end):
                    yield Span(candidate.start(), number_end, Mask.CARD_NUMBER)
                break


def _is_part_of_identifier(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` lies inside a UUID or an IBAN."""
    uuids = _UUID.finditer(text, max(end - _UUID_LENGTH, 0), start + _UUID_LENGTH + 1)
    identifiers = [*(uuid.span() for uuid in uuids), *(iban[:2] for iban in find_ibans(text, start, start))]
    return any(outer_start <= start and end <= outer_end for outer_start, outer_end in identifiers)


def find_ibans(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the IBANs that begin before `end` and may contain a digit from `start` on.

    One that is printed in groups of four counts even with a wrong checksum, since a typo leaves the rest of it real.
    """
    for prefix in _IBAN_START.finditer(text, max(start - _MAX_IBAN_WIDTH, 0), end):
        pattern = _IBAN_PATTERNS.get(prefix[0][:2].upper())
        iban = pattern.match(text, prefix.start()) if pattern else None
        if iban and (_PRINTED_IBAN.fullmatch(iban[0]) or _has_iban_checksum(iban[0])):
            yield Span(*iban.span(), Mask.IBAN)


def _has_iban_checksum(iban: str) -> bool:
    compact = _IBAN_SEPARATOR.sub("", iban).upper()
    return int((compact[4:] + compact[:4]).translate(_LETTER_VALUES)) % 97 == 1
