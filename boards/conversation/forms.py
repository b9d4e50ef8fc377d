"""The forms of the composer and of the saved replies page."""

from boards.conversation.serializers import NewSavedReply, PersonsMessage
from crews.common.forms import SchemaForm, TextField


class ResponseForm(SchemaForm[PersonsMessage]):
    schema = PersonsMessage

    message = TextField()


class SavedReplyForm(SchemaForm[NewSavedReply]):
    schema = NewSavedReply

    name = TextField()
    text = TextField()
