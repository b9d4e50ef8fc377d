"""Manages webhook subscriptions to task events, and sends their payloads signed as Standard Webhooks."""

import base64
import secrets
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Any
from uuid import UUID, uuid7

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Greatest
from pydantic import BeforeValidator, Field
from yarl import URL

from boards.cards.models.history import Event
from boards.cards.serializers.tasks import get_task_redactor, get_tasks_in_order, serialize_event, serialize_tasks
from boards.notifications.models import WEBHOOK_EVENTS, Delivery, DeliveryStatus, Subscription
from boards.notifications.transport import DeliveryError, PrivateRecipientError, post_json, resolve_webhook_route
from crews.accounts.actor import Actor, build_roles
from crews.accounts.audit import AuditKind, record_audit_entry
from crews.common import exact_json
from crews.common.clock import get_current_time
from crews.common.exceptions import FieldError, InvalidInputError, NotFoundError
from crews.common.inputs import Body, Label, Message
from crews.common.names import format_suggestion
from crews.config.models import Crew
from crews.providers.messages import Json
from crews.secrets.services import decrypt_secret, encrypt_secret

DISABLED_RESULT = "Not sent, because the webhook was disabled after its receiver answered 410."
_OUTBOX_ACTOR = Actor("outbox", "the outbox", {})
# A receiver acts on tasks, so its payloads are redacted as for an operator.
_RECEIVER_ACTOR = Actor("webhook", "a webhook", build_roles("operator"))


class ReceiverGoneError(DeliveryError):
    def __init__(self, subscription: Subscription) -> None:
        super().__init__("It answered 410, so the webhook is disabled.", final=True)
        self.subscription = subscription


def _parse_event_names(value: Any) -> Any:
    """Strip the `card.` prefix from each name in the list `value`. Raise `ValueError` for an unknown event."""
    if not isinstance(value, list):
        return value
    names = [str(name).removeprefix("card.") for name in value]
    for name in set(names) - set(WEBHOOK_EVENTS):
        raise ValueError(f"there is no event “{name[:80]}”{format_suggestion(name, WEBHOOK_EVENTS)}")
    return names


class NewSubscription(Body):
    url: Annotated[Message, Field(max_length=2000)]
    """Where to POST. A private address is refused unless the installation allows it."""
    crew: Label | None = None
    """By default, every crew."""
    events: Annotated[list[str], BeforeValidator(_parse_event_names), Field(min_length=1)] = list(WEBHOOK_EVENTS)
    """Such as `card.resolved`. By default, all."""


def create_subscription(actor: Actor, payload: NewSubscription) -> tuple[Subscription, str]:
    """Create a subscription from `payload`, and return it with its signing secret, which is never shown again."""
    actor.require_permission("configure")
    url = payload.url.strip()
    _validate_webhook_url(url)
    crew = Crew.objects.visible_to(actor).get_by_slug(payload.crew) if payload.crew else None
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    with transaction.atomic():
        subscription = Subscription.objects.create(
            id=uuid7(), url=url, crew=crew, events=payload.events, secret_ciphertext=encrypt_secret(secret)
        )
        Crew.objects.increment_config_revision()
        _audit_subscription_change(actor, "added", subscription)
    return subscription, secret


def _validate_webhook_url(text: str) -> None:
    try:
        url = URL(text)
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("must be an http:// or https:// address")
        if url.user is not None:
            raise ValueError("must hold no password; check the signature instead")
        resolve_webhook_route(url)
    except (ValueError, PrivateRecipientError) as error:
        raise InvalidInputError(FieldError("url", str(error))) from None
    except DeliveryError:
        pass  # the host may resolve later, and is checked before every attempt


def get_subscription(actor: Actor, subscription_id: UUID) -> Subscription:
    actor.require_permission("configure")
    with suppress(Subscription.DoesNotExist):
        return Subscription.objects.select_related("crew").get(pk=subscription_id)
    raise NotFoundError("There is no such subscription.")


@transaction.atomic
def delete_subscription(actor: Actor, subscription_id: UUID) -> None:
    subscription = get_subscription(actor, subscription_id)
    Crew.objects.increment_config_revision()
    Delivery.objects.filter(subscription_id=subscription.pk).delete()
    _audit_subscription_change(actor, "removed", subscription)
    subscription.delete()


@transaction.atomic
def disable_subscription(subscription: Subscription) -> None:
    """Stop all deliveries to `subscription`. Pending ones fail, so an admin can send them again after enabling it."""
    if not Subscription.objects.filter(pk=subscription.pk, disabled_at=None).update(disabled_at=get_current_time()):
        return
    Crew.objects.increment_config_revision()
    pending = Delivery.objects.filter(subscription_id=subscription.pk, next_at__isnull=False)
    pending.update(status=DeliveryStatus.FAILED, next_at=None, tries=Greatest("tries", 1), result=DISABLED_RESULT)
    _audit_subscription_change(_OUTBOX_ACTOR, "disabled", subscription)


@transaction.atomic
def enable_subscription(actor: Actor, subscription_id: UUID) -> Subscription:
    """Deliver the events that happen from now on. A subscription that is already enabled is left as it is."""
    subscription = get_subscription(actor, subscription_id)
    if get_disabled_subscriptions().filter(pk=subscription_id).update(disabled_at=None):
        Crew.objects.increment_config_revision()
        _audit_subscription_change(actor, "enabled", subscription)
    subscription.disabled_at = None
    return subscription


def get_disabled_subscriptions() -> QuerySet[Subscription]:
    return Subscription.objects.filter(disabled_at__isnull=False).order_by("pk")


def _audit_subscription_change(actor: Actor, verb: str, subscription: Subscription) -> None:
    """Audit the change `verb` to `subscription`. Only the host is recorded, since the path may contain a token."""
    crew = subscription.crew.slug if subscription.crew else None
    record_audit_entry(actor, AuditKind.WEBHOOK, f"{verb} a webhook to {URL(subscription.url).host}", crew)


def send_webhook(subscription: Subscription, delivery_id: UUID, payload: Json) -> None:
    """Sign `payload` and POST it to `subscription`. Raise `ReceiverGoneError` if the receiver answers 410."""
    from standardwebhooks import Webhook

    now = get_current_time()
    body = exact_json.dumps(payload)
    headers = {
        "webhook-id": str(delivery_id),
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(decrypt_secret(subscription.secret_ciphertext)).sign(str(delivery_id), now, body),
    }
    try:
        post_json(subscription.url, body.encode(), headers, is_webhook=True)
    except DeliveryError as error:
        if error.status_code == HTTPStatus.GONE:  # Standard Webhooks: disable the endpoint, and stop sending to it
            raise ReceiverGoneError(subscription) from None
        raise


def build_webhook_payload(delivery: Delivery) -> Json:
    """Return the body of `delivery`: its event and the task's current state, or an empty test payload."""
    envelope = {"type": "test", "timestamp": delivery.created_at.isoformat()}
    if delivery.task_id is None or delivery.seq is None:
        return envelope | {"data": {}}
    (task,) = get_tasks_in_order([delivery.task_id])
    event = serialize_event(Event.objects.get(task=task, seq=delivery.seq), get_task_redactor(task, _RECEIVER_ACTOR))
    return envelope | {
        "type": f"card.{delivery.topic}",
        "data": {"event": event, "card": serialize_tasks([task], _RECEIVER_ACTOR)[0]},
    }
