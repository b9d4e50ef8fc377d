"""The form that stores a secret."""

from crews.common.forms import SchemaForm, TextField
from crews.common.inputs import Body, Label, Message


class NamedSecret(Body):
    name: Label
    value: Message


class SecretForm(SchemaForm[NamedSecret]):
    schema = NamedSecret

    name = TextField()
    value = TextField()
