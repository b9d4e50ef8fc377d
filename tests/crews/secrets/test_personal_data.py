import json

import pytest

from crews.secrets.redaction import Redactor

REDACTOR = Redactor(())
VALUES_BY_MASK = {
    "[phone number]": [
        *("+44 20 7946 0958", "+442079460958", "+44 (0)20 7946 0958", "(+49) 30 901820", "+33.1.42.68.53.00"),
        *(
            "+1 (415) 555-0123",
            "+1-555-0100",
            "+91 98765 43210",
            "0044 20 7946 0958",
            "+33\u00a01\u00a042\u00a068\u00a053",
        ),
        *("(415) 555-0123", "415-555-0123", "415.555.0123", "415 555 0123", "1-800-555-0199", "(11) 91234-5678"),
        *("020 7946 0958", "07700 900123", "06 12 34 56 78", "06.12.34.56.78", "030/12345678", "(02) 9876 5432"),
    ],
    "[email address]": [
        "ann@shop.example",
        "Ann.O'Neil+tag@mail.shop.co.uk",
        "josé@shop.example",
        "ann%40shop.example",
    ],
    "[IBAN]": [
        *("DE89370400440532013000", "DE89 3704 0044 0532 0130 00", "de89 3704 0044 0532 0130 00", "NO9386011117947"),
        *("GB82 WEST 1234 5698 7654 32", "FR14 2004 1010 0505 0001 3M02 606", "MT84MALT011000012345MTLCAST001S"),
        "DE00 3704 0044 0532 0130 00",
    ],
    "[ID number]": ["078-05-1120"],
}


@pytest.mark.parametrize(("mask", "value"), [(mask, v) for mask, values in VALUES_BY_MASK.items() for v in values])
def test_personal_data_is_hidden_in_prose_and_in_json_text(mask, value):
    for template in ("{}", "Use {} AND nothing else.", "(see {}), or '{}'.", "First\n{}\nlast", "連絡先は{}です"):
        assert REDACTOR.redact_text(template.replace("{}", value)) == template.replace("{}", mask)
    assert json.loads(REDACTOR.redact_text(json.dumps({"note": f"First\n{value}\n"}))) == {"note": f"First\n{mask}\n"}


@pytest.mark.parametrize(
    ("key", "value", "mask"),
    [
        ("phone", "4155550123", "[phone number]"),
        ("mobilePhone", 4155550123, "[phone number]"),
        ("Please call me on", "555-0123", "[phone number]"),
        ("phone_number", "07700900123", "[phone number]"),
        ("date_of_birth", "1990-02-03", "[date of birth]"),
        ("DOB", "03/02/1990", "[date of birth]"),
        ("passport no.", "X1234567", "[ID number]"),
        ("ssn", 78051120, "[ID number]"),
        ("iban", "DE00370400440532013000", "[IBAN]"),
    ],
)
def test_label_identifies_a_value_that_its_format_does_not(key, value, mask):
    assert REDACTOR.redact_value({"other": value, key: [value]}) == {"other": value, key: [mask]}
    assert REDACTOR.redact_text(f"{key}: {value}, thanks") == f"{key}: {mask}, thanks"
    assert str(value) not in REDACTOR.redact_text(json.dumps({key: value}))


@pytest.mark.parametrize(
    ("reply", "is_hidden"),
    [
        ({"phones": [{"type": "home", "number": "4155550123"}]}, True),
        ({"type": "phone", "value": "4155550123"}, True),
        ({"phone_e164": "14155550123"}, True),
        ({"phone_work": "4155550123"}, True),
        ({"type": "order", "value": "4155550123"}, False),
    ],
)
def test_qualifier_may_separate_a_phone_number_from_its_label(reply, is_hidden):
    assert ("4155550123" not in REDACTOR.redact_text(json.dumps(reply))) == is_hidden


@pytest.mark.parametrize(
    "text",
    [
        *("Order 2000004812345671", "2000 0048 1234 5671", "112-1234567-1234567", "#W2378156", "4155550123"),
        *("order 415-555-0123", "INV-2027-0001234", "ORD-415-555-0123", "0123 4567 8901", "1Z999AA10123456784"),
        *(
            "2027-01-04",
            "04.01.2027 12:30",
            "01/02/2027 10 items",
            "2027-01-04T14:11:20.600+01:00",
            "01/2027 - 02/2027",
        ),
        *("call me on 2027-01-04", "call me at 09.00-17.30", '"last_call_at": 1767225600', '"phone_id": "12345678"'),
        *("$1,234,567.89", "+1234567.89", "1 234 567,89 €", "+12 345 678,90", "Phone: 12999.00", "+37.7749295"),
        *("192.168.100.200", "v10.20.3000", "02134-1234", "978-0-306-40615-7", "call_12345678", "credit_card_9513926"),
        *("01234567-0123-7123-8123-012345678901", "de12ab34cd56ef78901234", "logo@2x.png", "pkg@1.2.3", "@ann.lee"),
    ],
)
def test_order_numbers_dates_amounts_and_ids_are_kept(text):
    assert REDACTOR.redact_text(text) == text


@pytest.mark.parametrize("following", ["2027-01-04", "120.50", "12:30"])
def test_number_after_a_phone_number_is_kept(following):
    assert REDACTOR.redact_text(f"+44 20 7946 0958 {following}") == f"[phone number] {following}"


def test_keys_that_are_redacted_alike_keep_their_values():
    redacted = REDACTOR.redact_value({"ann@shop.example": 1, "bo@shop.example": 2})
    assert redacted == {"[email address]": 1, "[email address] (2)": 2}


def test_value_that_crosses_the_end_of_a_prefix_is_hidden():
    assert REDACTOR.redact_prefix("Mail ann@shop.example today", 8) == "Mail [email address]"


@pytest.mark.parametrize("unit", ["1", "1 ", "0-", "+1", "a", "a.", "a@", "@a.", "\\", "(", "DE89 ", '"ssn', "tel "])
def test_longest_message_of_near_matches_is_redacted(unit):
    """A pattern that took quadratic time on any of these would not finish."""
    text = unit * (256 * 1024 // len(unit))
    assert Redactor((), ["ssn"]).redact_text(f"{text}, ann@shop.example").endswith(", [email address]")
