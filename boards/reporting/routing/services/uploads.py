"""Adding routing examples from an uploaded file, for both the REST call and the page."""

from functools import partial

from django.http import HttpRequest

from crews.accounts.actor import Actor
from crews.api.table_uploads import TableParameters, read_uploaded_table
from crews.common.exceptions import FieldError, PayloadTooLargeError
from crews.common.inputs import Label
from crews.common.threads import use_slow_pool
from crews.config.models import Crew
from routing.services import examples

MAX_UPLOADED_EXAMPLES = 20_000  # they are stored in one transaction, and a router uses fewer


class ExampleFileParameters(TableParameters):
    text_column: Label | None = None
    """The column that holds the message."""
    agent_column: Label | None = None
    """The column that holds the destination."""


@use_slow_pool()
def add_uploaded_examples(
    crew: Crew, actor: Actor, request: HttpRequest, parameters: ExampleFileParameters
) -> tuple[int, list[str]]:
    """Return the number of examples added, and the reader's notes about the file's columns."""
    table = read_uploaded_table(request, parameters, partial(examples.read_labelled_rows, crew.config))
    if len(table.rows) > MAX_UPLOADED_EXAMPLES:
        raise PayloadTooLargeError(FieldError("file", f"may have at most {MAX_UPLOADED_EXAMPLES:,} rows"))
    added = examples.build_manual_examples(crew, actor, table.rows)
    examples.add_examples(crew, added)
    return len(added), table.notes
