import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crews.secrets.redaction import Redactor

REDACTOR = Redactor(())
FIELD_REDACTOR = Redactor((), ["user.ssn"])


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111111",
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "4111 1111\n1111 1111",
        "４１１１１１１１１１１１１１１１",
        "2223003122003222",
        "6011111111111117",
        "3566002020360505",
        "3622 720627 1667",
        "6205 5000 0000 0000 004",
        "2027 4111 1111 1111 1111 123",
        "4111.1111.1111.1111",
        "4111\u00a01111\u00a01111\u00a01111",
        "3782 822463 10005",
        "No.4111111111111111",
        "face-4111111111111111-2027",
    ],
)
def test_card_number_is_hidden_however_it_is_written(text):
    assert "[card number]" in REDACTOR.redact_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "1767225600000",
        "0.4111111111111111",
        "019a1234-4111-1111-1111-1111abcdef12",
        "2000004812345671",  # a valid checksum, but no issuer's prefix
        "4111-1111-1111-1112",  # a wrong checksum
        "411111111111116",  # a length that the issuer doesn't use
        "+44 20 7946 0958",
        "NL91 4111 1111 1111 11 and AT61 4111 1111 1111 1111",
    ],
)
def test_number_that_is_not_a_valid_card_number_is_kept(text):
    assert REDACTOR.keep_personal_data().redact_text(text) == text


def test_card_number_is_hidden_as_a_number_and_as_a_key():
    redacted = REDACTOR.redact_value({"4111111111111111": [4111111111111111, 4111111111111111.0, 12]})
    assert "4111" not in json.dumps(redacted)
    assert redacted["[card number]"][-1] == 12


@pytest.mark.parametrize(
    "text",
    [
        '{"user": {"SSN": "private"}}',
        '[{"ssn": {"a": "one", "b": "private"}}]',
        'It said {"ssn": ["one", "private"], "plan": "pro"} and stopped.',
        '{"ssn": "cut off, priv',
        json.dumps({"body": json.dumps({"ssn": "private"})}),
        "400: " + json.dumps({"body": json.dumps({"ssn": "private"})}),
    ],
)
def test_listed_field_is_redacted_in_nested_quoted_or_truncated_json(text):
    assert "priv" not in FIELD_REDACTOR.redact_text(text)


def test_what_follows_a_hidden_field_is_kept():
    assert FIELD_REDACTOR.redact_text('Got {"ssn": 1, "plan": "pro"}.') == 'Got {"ssn": "[hidden]", "plan": "pro"}.'


@given(st.text(st.characters(codec="utf-8"), max_size=12).map(lambda middle: f"k3y{middle}z9"))
def test_secret_is_redacted_in_each_encoding_that_a_service_may_echo(secret):
    in_json = json.dumps(secret)[1:-1]
    encodings = [secret, quote(secret), quote_plus(secret), html.escape(secret), in_json]
    for encoded in [*encodings, base64.b64encode(secret.encode()).decode()]:
        assert Redactor([secret]).redact_text(f"<{encoded}>") == "<[secret]>"
