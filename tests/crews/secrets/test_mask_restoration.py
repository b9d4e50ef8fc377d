import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crews.common.exceptions import InvalidInputError
from crews.config.patterns import compile_pattern
from crews.secrets.mask_restoration import restore_text, restore_value
from crews.secrets.redaction import Redactor

REDACTOR = Redactor(["tok-0123456789"], ["pin"], [compile_pattern(r"ID-\d+")])
VISA = "4242 4242 4242 4242"
MASTERCARD = "5555555555554444"
TWO_CARDS = f"Old card {VISA} expired. New card {MASTERCARD} works."
FRAGMENTS = [VISA, MASTERCARD, "ID-7", "tok-0123456789", "ann@shop.example", "+44 20 7946 0958", "[hidden]", "é", "and"]
FRAGMENTS += ['{"pin": 12}', '{"pin": "a\\"b"}', json.dumps(json.dumps({"pin": ["x", {"y": "]"}]}))]


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map(", ".join))
def test_text_added_around_redacted_text_keeps_every_value(original):
    for redactor in (REDACTOR, REDACTOR.keep_personal_data()):
        edited = f"Note: {redactor.redact_text(original)} (checked)"
        assert restore_text(edited, original, REDACTOR, "text") == f"Note: {original} (checked)"


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        ("New card [card number] works.", f"New card {MASTERCARD} works."),
        ("New card [card number]. Old card [card number].", f"New card {MASTERCARD}. Old card {VISA}."),
        (
            "Old card [card number] was lost. New card [card number].",
            f"Old card {VISA} was lost. New card {MASTERCARD}.",
        ),
        ("Pays by cheque.", "Pays by cheque."),
    ],
)
def test_mask_that_is_moved_keeps_its_own_value(edited, expected):
    assert restore_text(edited, TWO_CARDS, REDACTOR, "text") == expected


@pytest.mark.parametrize(
    ("edited", "cause"),
    [
        ("Uses [card number].", "several values"),
        ("Phone [phone number].", "stands for nothing"),
        ("New card [card number]1 works.", "would reveal"),
    ],
)
def test_mask_that_cannot_be_restored_safely_is_refused(edited, cause):
    with pytest.raises(InvalidInputError, match=cause):
        restore_text(edited, TWO_CARDS, REDACTOR, "text")


def test_json_value_keeps_hidden_fields_keys_numbers_and_reordered_items():
    original = {"pin": {"a": 1}, "ann@shop.example": int(MASTERCARD), "notes": [f"A {VISA}", "B ID-1", "C ID-2"]}
    edited = REDACTOR.redact_value(original) | {"notes": ["C [hidden]", "A [card number]!", "B [hidden]"], "added": 1}

    expected = original | {"notes": ["C ID-2", f"A {VISA}!", "B ID-1"], "added": 1}
    assert restore_value(edited, original, REDACTOR, "case") == expected
    with pytest.raises(InvalidInputError, match="stands for nothing"):
        restore_value({"renamed": "[hidden]"}, original, REDACTOR, "case")
