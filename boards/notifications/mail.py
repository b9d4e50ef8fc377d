"""Sends notifications by e-mail, over SMTP."""

from smtplib import SMTPRecipientsRefused, SMTPResponseException

from django.conf import settings
from django.core.mail import EmailMessage, mailers

from boards.notifications.messages import NotificationMessage
from boards.notifications.transport import DeliveryError


def send_email(addresses: list[str], message: NotificationMessage) -> None:
    """Send `message` to `addresses`. Raise `DeliveryError` if the server fails or refuses any address."""
    if not settings.EMAIL_URL:
        raise DeliveryError("No mail server is set. Set EMAIL_URL.")
    try:
        refusal_codes = _send_to_each_recipient(addresses, message)
    except SMTPResponseException as refusal:
        raise DeliveryError(f"The mail server answered {refusal.smtp_code} ({type(refusal).__name__}).") from None
    except OSError as error:  # the base class of smtplib's other errors
        raise DeliveryError(f"The mail server did not take it ({type(error).__name__}).") from None
    if refusal_codes:
        names = ", ".join(f"{address} ({code})" for address, code in refusal_codes.items())
        is_partly_sent = len(refusal_codes) < len(set(addresses))
        others = " It took the others." if is_partly_sent else ""
        # A retry resends to the accepted addresses too, which is justified only for a transient (4xx) refusal.
        is_final = is_partly_sent and min(refusal_codes.values()) >= 500
        raise DeliveryError(f"The mail server refused {names}.{others}", final=is_final)


def _send_to_each_recipient(addresses: list[str], message: NotificationMessage) -> dict[str, int]:
    """Send `message` to each of `addresses` separately, and return the SMTP code of each refused address.

    For a message with several recipients, Django reports an error only if all of them are refused.
    """
    text = "\n\n".join("\n".join([item.headline, *item.lines, item.link]) for item in message.items)
    headers = {"To": ", ".join(addresses), "Auto-Submitted": "auto-generated"}  # so that no auto-responder replies
    refusal_codes = {}
    with mailers.default as mailer:
        for address in dict.fromkeys(addresses):
            mail = EmailMessage(f"[Crewboard] {message.subject}", f"{text}\n", to=[address], headers=headers)
            try:
                mailer.send_messages([mail])
            except SMTPRecipientsRefused as error:
                ((refusal_codes[address], _),) = error.recipients.values()
    return refusal_codes
