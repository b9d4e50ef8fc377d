import pytest

from crews.agents.claims import CompletedWrite, has_suspect_claim

REFUND = CompletedWrite("issue_refund", "Refund an invoice.", {"amount": 20, "id": "INV-120"}, '{"total": 120}')
NOTE = CompletedWrite("add_note", "", {"text": "Wants a refund of 120."}, '{"text": "Wants a refund of 120."}')
ADDRESS = CompletedWrite("update_address", "", {"city": "Oslo"}, '{"refunded": false}')


@pytest.mark.parametrize(
    "text",
    [
        "I have refunded $120.",
        "I’ve gone ahead and cancelled your subscription.",
        "Good news: your order has been **successfully** updated!",
        "No problem, we already issued the credit.",
        "Refunded.",
        "Refund of $120 processed.",
        "Your refund of $120 is on its way.",
        "The payment went through.",
        "Your plan is now upgraded.",
        "I can't change the order. However, I have escalated it to a colleague.",
        "I checked your account and refunded the charge.",
        "I have reviewed your account and issued a refund.",
        "After reviewing your account I have cancelled the order.",
        "I have, as requested, cancelled your plan.",
        "I\N{NO-BREAK SPACE}have  _cancelled_ it.",
        "I was able to refund the charge.",
        "I gave you a $120 credit.",
        "I'm processing your refund now.",
        "I'll refund $120 right away.",
        "Our team has refunded the charge.",
        "A refund of $120 was issued to your card.",
        "$120 refunded to your card.",
        "Your order #17 is cancelled.",
        "Your new card has shipped.",
        "Refund issued: $120.",
        "Issued a refund.",
        "You should see $120 back on your card soon.",
        '{"status": "refunded"}',
        '{"refunded": true}',
        r'{"reply": "Hello,\nI have cancelled it."}',
        "Ich habe Ihnen den Betrag erstattet.",
        "Le he reembolsado el importe.",
        "Votre commande a été annulée.",
        "已为您办理退款。",
    ],
)
def test_claim_with_no_write_is_suspect(text):
    assert has_suspect_claim(text, [])


@pytest.mark.parametrize(
    "text",
    [
        "You are on the Pro plan.",
        "I can refund $120 if you confirm.",
        "I have checked your account, and I have found two invoices.",
        "I have not refunded anything.",
        "No refund has been issued.",
        "Once the order has been cancelled, you will get an e-mail.",
        "Refunds are processed within five days.",
        "Once I have cancelled the order, you will get an e-mail.",
        "I checked your account and found two invoices.",
        '{"refunded": false}',
    ],
)
def test_ordinary_answer_is_not_suspect(text):
    assert not has_suspect_claim(text, [])


def test_bare_acknowledgement_is_suspect_only_if_an_action_was_requested():
    assert has_suspect_claim("Done! Anything else?", [], "Please cancel my order.")
    assert not has_suspect_claim("Done! Here is the summary.", [], "Summarise this text.")


@pytest.mark.parametrize(
    ("text", "write", "is_suspect"),
    [
        ("I have refunded $20.00.", REFUND, False),
        ("That has been taken care of.", ADDRESS, False),
        ("I have refunded $120.", REFUND, True),
        ("I have refunded 25 EUR.", REFUND, True),
        ("I have refunded you, and cancelled your plan.", REFUND, True),
        ("I have refunded you.", ADDRESS, True),
        ("I have refunded USD 500.", REFUND, True),
        ("Your refund has been issued.\n- Amount: $500", REFUND, True),
        ("Your refund has been issued.\n- Amount: $20", REFUND, False),
        ("I have refunded you and closed your account.", REFUND, True),
        ("I have refunded $120.", NOTE, True),
        ("Ich habe Ihnen den Betrag erstattet.", NOTE, True),
        ("Ich habe Ihnen den Betrag erstattet.", REFUND, False),
    ],
)
def test_write_backs_only_a_claim_of_its_own_kind_and_amount(text, write, is_suspect):
    assert has_suspect_claim(text, [write]) == is_suspect
