"""Django forms that convert posted text, and leave the validation rules to the input schemas that REST shares."""

from typing import Any

from django import forms

from crews.common.exceptions import FieldError, InvalidInputError
from crews.common.inputs import Body


class TextField(forms.Field):
    """Text as it was typed. Unlike `CharField`, it restores the line feeds that a browser sends as CRLF."""

    def to_python(self, value: str | None) -> str | None:
        return value and value.replace("\r\n", "\n")


class NumberField(forms.Field):
    """An integer or a float. Other text is passed on unchanged, so that the schema reports it."""

    def to_python(self, value: str | None) -> int | float | str | None:
        if not value:
            return None
        try:
            return int(value) if value.isdecimal() else float(value)
        except ValueError:
            return value


class ListField(forms.Field):
    """All the values that were posted under one name."""

    widget = forms.MultipleHiddenInput


class _MultipleFileInput(forms.FileInput):
    allow_multiple_selected = True


class FileListField(forms.Field):
    """All the files that were uploaded under one name."""

    widget = _MultipleFileInput


class InputForm(forms.Form):
    """The base of the forms that htmx posts. Its fields are optional, because a schema or a service requires them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            field.required = False

    def build_payload(self) -> dict[str, Any]:
        """Return the posted values by field name. Override this where the fields differ from those of the input."""
        return {name: value for name, value in self.cleaned_data.items() if value is not None}

    def parse_payload(self) -> dict[str, Any]:
        """Return `build_payload()`, or raise `InvalidInputError`, which the middleware renders beside the fields."""
        if not self.is_valid():
            raise InvalidInputError(
                *(FieldError(name, str(message)) for name, messages in self.errors.items() for message in messages)
            )
        return self.build_payload()


class SchemaForm[S: Body](InputForm):
    """A form whose fields are validated by `schema`, which also decides which of them are required."""

    schema: type[S]

    def parse(self) -> S:
        """Return the payload as an instance of `schema`, or raise `InvalidInputError`."""
        return self.schema.parse_input(self.parse_payload())
