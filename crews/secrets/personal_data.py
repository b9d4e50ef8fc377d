"""Recognising personal data in text, by its format or by the label before it.

The time is linear in the text. One scan finds the long runs of digits and another the domains of e-mail addresses.
Every other pattern is bounded in length, and is tried only around those.
"""

import re
from collections.abc import Iterator

from crews.secrets.account_numbers import SPACE, extract_digits, find_ibans
from crews.secrets.spans import Mask, Span

_SEPARATOR = rf"(?:{SPACE}|[()./\-\u2010-\u2015])"
_DIGIT_RUN = re.compile(rf"\d(?:(?:{_SEPARATOR}|[\r\n]){{0,3}}+\d){{5,}}+")

_LETTERS = r"A-Za-z\u00c0-\u024f\u0370-\u052f"  # scripts that separate words with spaces
_EMAIL_DOMAIN = re.compile(
    rf"(?:@|%40|\\u0040)(?:[{_LETTERS}0-9-]{{1,63}}+\.){{1,8}}(?P<top_level>[{_LETTERS}]{{2,24}}+)(?![0-9])"
)
# It is matched against reversed text, and stops at an escape such as \n.
_REVERSED_LOCAL_PART = re.compile(rf"(?:[0-9a-fA-F]{{2}}00u\\|(?![nrt]\\)[{_LETTERS}0-9._%+'-])+")
_MAX_LOCAL_PART_LENGTH = 64
_FILE_EXTENSIONS = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "css", "js"})  # as in logo@2x.png

_PLUS = r"(?:\+|%2[bB]|\\u002[bB])"
_NEXT_DIGIT = rf"(?:{_SEPARATOR}{{0,3}}+\d)"
_FORMATTED_NUMBER = re.compile(
    rf"""
    (?:(?<![A-Za-z\d_\#.+$€£-])|(?<=\\[nrt]))
    (?:
        (?P<international>
            {_PLUS}(?:[1-9]\d{{9,14}}|1{_NEXT_DIGIT}{{10}}|[1-9]{_NEXT_DIGIT}{{7,14}})
          | \({_PLUS}\d{{1,3}}\){_NEXT_DIGIT}{{6,12}}
        )
      | (?:1[-.\ ]?)?\(\d{{2,3}}\){SPACE}?\d{{3,5}}[-.\ ]?\d{{4}}
      | (?:1[-.])?\d{{3}}(?P<delimiter>[-.\u2010-\u2015])\d{{3}}(?P=delimiter)\d{{4}}
      | (?P<social_security>(?!000|666)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}})
      | (?<!\d[\ /:,])
        (?:
            (?:1\ )?[2-9]\d\d{SPACE}\d{{3}}(?:{SPACE}|-)\d{{4}}
          | (?=00\d{{1,3}}{_SEPARATOR})00[1-9]{_NEXT_DIGIT}{{8,13}}         # an international prefix
          | (?=\(?0[1-9]\d{{0,3}}{_SEPARATOR})\(?0{_NEXT_DIGIT}{{9,11}}     # a trunk prefix
        )
        (?![\ /]\d{{3}})
    )
    (?!(?!x\d)[A-Za-z\d_]|[-.:]\d|,\d\d(?!\d)|-[A-Za-z])
    """,
    re.VERBOSE,
)
_MAX_PREFIX_LENGTH = len(r"(\u002b")
_MAX_LOOKAHEAD_LENGTH = len(",123")
_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?(?!\d)|\d\d?([-/.])\d\d?\2(?:\d{4}|\d\d(?![-/.]))(?!\d)")
_OTHER_NUMBER = re.compile(
    r"""
      \+?\d[\d\ ]*\.\d{1,8}         # a decimal
    | \d\d?[./]\d{2,4}\ ?-.*        # a range of times or months
    | \d{4}[-\ ]\d{4}[-\ ]\d{4}     # a grouped reference
    """,
    re.VERBOSE,
)
_PHONE_DIGIT_COUNTS = range(7, 16)
_MAX_LABELLED_LENGTH = 48
_MAX_AFFIX_LENGTH = 12
_IDENTIFIER_CHARACTERS = re.compile(r"(?:(?![nrt]\\)[A-Za-z0-9_])*")  # in reversed text, it stops at an escape

_LABEL_CONTEXT_LENGTH = 48
_LABEL_WORD = re.compile(r"\\[nrt]|(_at\b|[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d\d+)")
_FILLER_WORDS = frozenset(
    {"", "number", "numbers", "num", "no", "nr", "is", "was", "at", "on", "to", "me", "us", "her", "him", "back", "s"}
)
_PHONE_LABELS = (
    *("phone", "phones", "telephone", "tel", "mobile", "cell", "cellphone", "landline", "fax", "msisdn", "call"),
    *("whatsapp", "caller id", "phonenumber", "telefon", "telefonnummer", "telefono", "teléfono", "telefone"),
    *("téléphone", "tél", "telefoon", "móvil", "celular"),
)
# These may follow a phone label, as in `phone_e164` or `"phones": [{"type": "home", "number": ...}]`.
_PHONE_QUALIFIERS = frozenset({"type", "value", "home", "work", "primary", "e", "164"})
_ID_LABELS = (
    *("ssn", "social security", "national id", "national insurance", "nino", "passport", "tax id", "taxpayer id"),
    *("driver license", "drivers license", "driving licence", "bank account", "sort code"),
)
_BIRTH_DATE_LABELS = ("dob", "birth", "birthday", "birthdate", "birth date", "born")
_MASKS_BY_LABEL = {
    **dict.fromkeys(_PHONE_LABELS, Mask.PHONE_NUMBER),
    **dict.fromkeys(_ID_LABELS, Mask.ID_NUMBER),
    **dict.fromkeys(_BIRTH_DATE_LABELS, Mask.BIRTH_DATE),
    "iban": Mask.IBAN,
}
_REFERENCE_LABELS = frozenset(
    {"order", "orders", "invoice", "id", "ids", "ref", "reference", "tracking", "sku", "ticket", "serial", "part"}
    | {"isbn", "case", "po", "receipt", "booking", "reservation", "item", "model", "transaction", "version"}
)


def find_digit_runs(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of six or more digits, which separators may interrupt."""
    return (run.span() for run in _DIGIT_RUN.finditer(text))


def find_email_addresses(text: str) -> Iterator[Span]:
    if not ("@" in text or "%40" in text or "\\u0040" in text):
        return
    for domain in _EMAIL_DOMAIN.finditer(text):
        preceding_text = text[max(domain.start() - _MAX_LOCAL_PART_LENGTH, 0) : domain.start()]
        local_part = _REVERSED_LOCAL_PART.match(preceding_text[::-1])
        if local_part and domain["top_level"].lower() not in _FILE_EXTENSIONS:
            yield Span(domain.start() - len(local_part[0].rstrip(".'")), domain.end(), Mask.EMAIL_ADDRESS)


def find_personal_numbers(text: str, start: int, end: int, key: str = "") -> list[Span]:
    """Return the personal numbers in the run of digits from `start` to `end`. `key` is the JSON key of `text`."""
    spans = [iban for iban in find_ibans(text, start, end) if iban.end > start]
    spans += _find_formatted_numbers(text, start, end, key)
    if not spans and end - start <= _MAX_LABELLED_LENGTH and (labelled := _find_labelled_number(text, start, end, key)):
        spans.append(labelled)
    return spans


def _find_formatted_numbers(text: str, start: int, end: int, key: str) -> Iterator[Span]:
    """Yield the phone and social security numbers from `start` to `end` that are recognisable by their format."""
    for number in _FORMATTED_NUMBER.finditer(text, max(start - _MAX_PREFIX_LENGTH, 0), end + _MAX_LOOKAHEAD_LENGTH):
        if _is_date_or_other_number(number[0]):
            continue
        if number["international"] or _get_label(text, number.start(), key) not in _REFERENCE_LABELS:
            yield Span(*number.span(), Mask.ID_NUMBER if number["social_security"] else Mask.PHONE_NUMBER)


def _find_labelled_number(text: str, start: int, end: int, key: str) -> Span | None:
    """Return the span of the number from `start` to `end`, if a preceding label or `key` marks it as personal."""
    # A passport's number, for example, has letters on either side of its digits.
    word_start = start - _count_identifier_characters(text[max(start - _MAX_AFFIX_LENGTH, 0) : start][::-1])
    word_end = end + _count_identifier_characters(text[end : end + _MAX_AFFIX_LENGTH])
    mask = _MASKS_BY_LABEL.get(_get_label(text, word_start, key))
    if mask is Mask.BIRTH_DATE:
        date = _DATE.match(text, start)
        return Span(*date.span(), mask) if date else None
    if mask is not Mask.PHONE_NUMBER:
        return Span(word_start, word_end, mask) if mask else None
    number = text[start:end]
    is_part_of_word = (word_start, word_end) != (start, end)
    if is_part_of_word or _is_date_or_other_number(number) or len(extract_digits(number)) not in _PHONE_DIGIT_COUNTS:
        return None
    has_prefix = text.endswith("+", 0, start) or (text.endswith("(", 0, start) and ")" in number)
    return Span(start - 1 if has_prefix else start, end, mask)


def _count_identifier_characters(text: str) -> int:
    characters = _IDENTIFIER_CHARACTERS.match(text)
    return characters.end() if characters else 0


def _is_date_or_other_number(number: str) -> bool:
    return bool(_DATE.match(number) or _OTHER_NUMBER.fullmatch(number))


def _get_label(text: str, position: int, key: str) -> str:
    """Return the last word before `position` that is not filler, with the word before it if the pair is a label."""
    if position > _LABEL_CONTEXT_LENGTH:
        context = text[position - _LABEL_CONTEXT_LENGTH : position]
    else:
        context = f"{key[-_LABEL_CONTEXT_LENGTH:]} {text[:position]}"
    words = [word for word in map(str.lower, _LABEL_WORD.findall(context)) if word not in _FILLER_WORDS]
    unqualified_word = next((word for word in reversed(words) if word not in _PHONE_QUALIFIERS), "")
    if unqualified_word in _PHONE_LABELS:
        return unqualified_word
    last_two_words = " ".join(words[-2:])
    return last_two_words if last_two_words in _MASKS_BY_LABEL else "".join(words[-1:])
