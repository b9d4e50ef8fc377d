"""The forms of the routing pages."""

import json
from contextlib import suppress
from typing import Any

from boards.cards.serializers.requests import NonBlankMessage
from boards.reporting.routing.api.examples import Labelling
from boards.reporting.routing.services.uploads import ExampleFileParameters
from crews.api.table_uploads import TableUploadForm
from crews.common.forms import SchemaForm, TextField
from crews.common.inputs import Body, Values


class RoutePreviewInput(Body):
    message: NonBlankMessage
    attributes: Values


class RoutePreviewForm(SchemaForm[RoutePreviewInput]):
    schema = RoutePreviewInput

    message = TextField()
    attributes = TextField()

    def build_payload(self) -> dict[str, Any]:
        attributes = (self.cleaned_data["attributes"] or "").strip() or "{}"
        with suppress(ValueError, RecursionError):  # the schema reports text that is not JSON
            attributes = json.loads(attributes)
        return super().build_payload() | {"attributes": attributes}


class LabelForm(SchemaForm[Labelling]):
    schema = Labelling

    agent = TextField()


class ExampleUploadForm(TableUploadForm[ExampleFileParameters]):
    schema = ExampleFileParameters

    text_column = TextField()
    agent_column = TextField()
