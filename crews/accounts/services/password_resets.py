"""Resetting a forgotten password by e-mail."""

import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.conf import settings
from django.core.mail import EmailMessage
from django.db import connection

from crews.accounts.services.invitations import create_reset_link
from crews.accounts.throttling import record_attempt

MAX_RESET_EMAILS_PER_HOUR = 3
_RESET_EMAIL_TEMPLATE = """\
Someone asked for a new password for your Crewboard account. This link sets one, once, within an hour:

{link}

If that was not you, do nothing: your password stays as it is.
"""
log = logging.getLogger(__name__)
_email_executor = ThreadPoolExecutor(1, "resets")


def is_email_reset_enabled() -> bool:
    """Return whether a mail server and `CREWBOARD_URL` are set.

    The link can't be built from the request's Host header, which the client controls.
    """
    return bool(settings.EMAIL_URL and settings.CREWBOARD_URL)


def request_password_reset(email: str) -> None:
    """Send a reset link to `email` in the background, so that the response time doesn't reveal who has an account."""
    if record_attempt(f"reset:{email.lower()}", MAX_RESET_EMAILS_PER_HOUR, timedelta(hours=1)) is None:
        _email_executor.submit(_send_reset_email, email.lower())


def _send_reset_email(email: str) -> None:
    try:
        if path := create_reset_link(email):
            body = _RESET_EMAIL_TEMPLATE.format(link=settings.CREWBOARD_URL + path)
            headers = {"Auto-Submitted": "auto-generated"}
            EmailMessage("[Crewboard] Set a new password", body, to=[email], headers=headers).send()
    except Exception:
        log.exception("A link to reset a password was not sent. `crewboard doctor` checks the mail server.")
    finally:
        connection.close()
