"""Creating, changing and deleting a crew's saved replies."""

from django.db import IntegrityError, transaction

from boards.conversation.models import SavedReply
from boards.conversation.selectors import get_saved_replies
from boards.conversation.serializers import NewSavedReply
from crews.accounts.actor import Actor
from crews.common.exceptions import ApplicationError, FieldError, InvalidInputError, NotFoundError
from crews.config.models import Crew

MAX_SAVED_REPLIES = 200  # of one crew, which the composer lists together


def get_saved_reply(crew: Crew, reply_id: int) -> SavedReply:
    for reply in get_saved_replies(crew.pk).filter(pk=reply_id):
        return reply
    raise NotFoundError("There is no such saved reply.")


def store_saved_reply(actor: Actor, crew: Crew, body: NewSavedReply, reply_id: int | None = None) -> SavedReply:
    """Store `body` as the saved reply `reply_id` of `crew`, or as a new one if `reply_id` is None."""
    actor.require_permission("operate", crew.slug)
    if reply_id is None and get_saved_replies(crew.pk).count() >= MAX_SAVED_REPLIES:
        raise ApplicationError(f"A crew may have at most {MAX_SAVED_REPLIES} saved replies.")
    reply = SavedReply(crew=crew) if reply_id is None else get_saved_reply(crew, reply_id)
    reply.name = body.name.strip()
    reply.text = body.text
    try:
        with transaction.atomic():
            reply.save()
    except IntegrityError:
        raise InvalidInputError(FieldError("name", "is already the name of a saved reply")) from None
    return reply


def delete_saved_reply(actor: Actor, crew: Crew, reply_id: int) -> None:
    actor.require_permission("operate", crew.slug)
    get_saved_reply(crew, reply_id).delete()
