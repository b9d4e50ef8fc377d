"""The form that adds a webhook."""

from boards.notifications.webhooks import NewSubscription
from crews.common.forms import ListField, SchemaForm, TextField


class SubscriptionForm(SchemaForm[NewSubscription]):
    schema = NewSubscription

    url = TextField()
    crew = TextField()
    events = ListField()
