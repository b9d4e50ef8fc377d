"""Loopback webhook, Slack and SMTP servers for delivery tests."""

import json
from datetime import timedelta
from email import message_from_bytes, policy

import pytest
from aiohttp import web
from aiosmtpd.controller import Controller
from django.test import override_settings
from django.utils import timezone

from tests.support.loopback import LoopbackServer, find_free_port, pop_next_reply, resolve_scripted_reply


class Receiver(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.received = []
        self.replies = ["ok"]

    @property
    def bodies(self):
        return [json.loads(body) for _, body in self.received]

    async def handle(self, request):
        self.received.append((dict(request.headers), await request.read()))
        reply = await resolve_scripted_reply(pop_next_reply(self.replies), request)
        return web.Response(text=reply) if isinstance(reply, str) else reply


class Slack(Receiver):
    """Enforces the message limits that Slack documents."""

    async def handle(self, request):
        body = await request.json()
        texts = [block["text"]["text"] for block in body["blocks"]]
        is_valid = len(body["text"]) <= 4000 and len(texts) <= 50 and all(1 <= len(text) <= 3000 for text in texts)
        reply = await super().handle(request)
        if not request.path.endswith("chat.postMessage") or reply.status != 200:
            return reply if is_valid else web.Response(status=400, text="invalid_blocks")
        error = "invalid_auth" if request.headers["Authorization"] != "Bearer xoxb-test" else None
        error = error or (None if is_valid and body["channel"] else "invalid_blocks")
        return web.json_response({"ok": not error, "error": error})


def use_mail_server(port):
    mailer = {"OPTIONS": {"host": "127.0.0.1", "port": port, "timeout": 60}}
    return override_settings(EMAIL_URL=f"smtp://127.0.0.1:{port}", MAILERS={"default": mailer})


@pytest.fixture
def receiver():
    with override_settings(CREWBOARD_PRIVATE_WEBHOOKS=True):
        receiver = Receiver()
        yield receiver
    receiver.close()


@pytest.fixture
def slack():
    slack = Slack()
    with override_settings(CREWBOARD_SLACK_API=slack.url):
        yield slack
    slack.close()


@pytest.fixture
def mailbox():
    class Mailbox(list):
        async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
            if error_reply := {"gone": "550 No such user", "busy": "451 Try later"}.get(address.partition("@")[0]):
                return error_reply
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            self.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
            return "250 OK"

    mailbox = Mailbox()
    server = Controller(mailbox, hostname="127.0.0.1", port=find_free_port(), ready_timeout=30)
    server.start()
    with use_mail_server(server.port):
        yield mailbox
    server.stop()


@pytest.fixture
def deliver():
    """Return a function that sends the deliveries that are due after `offset`, given as `timedelta` arguments."""
    from boards.notifications.models import Delivery
    from boards.notifications.services import send_due_deliveries

    def deliver(**offset):
        for recipient in {delivery.recipient for delivery in Delivery.objects.all()}:
            send_due_deliveries(recipient, lambda: timezone.now() + timedelta(**offset))

    return deliver
