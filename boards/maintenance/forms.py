"""The form that erases a requester."""

from typing import Any

from django import forms

from boards.maintenance.services import ErasureRequest
from crews.common.forms import SchemaForm, TextField


class ErasureForm(SchemaForm[ErasureRequest]):
    schema = ErasureRequest

    requester = TextField()
    confirmed = forms.BooleanField()

    def build_payload(self) -> dict[str, Any]:
        return {"requester": self.cleaned_data["requester"], "dry_run": not self.cleaned_data["confirmed"]}
