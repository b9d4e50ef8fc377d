"""An uploaded table and its options, as both REST calls and browser forms send them."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest

from crews.common.exceptions import FieldError, InvalidInputError, PayloadTooLargeError
from crews.common.forms import SchemaForm, TextField
from crews.common.inputs import Label, Query
from crews.common.tabular.types import OptionError, Table, TableOptions

MAX_UPLOAD_BYTES = 25 * 2**20


class TableParameters(Query):
    """A subclass adds a parameter `FIELD_column` to select each field's column. `_` in FIELD replaces a dot."""

    encoding: Label | None = None
    """The encoding of a text file that is neither UTF-8 nor UTF-16, such as `windows-1252`."""
    sheet: Label | None = None
    """The sheet of an .xlsx file, if several could hold the rows."""

    def build_options(self) -> TableOptions:
        values = self.model_dump(exclude_none=True)
        columns = {
            name.removesuffix("_column").replace("_", "."): value
            for name, value in values.items()
            if name.endswith("_column")
        }
        return TableOptions(self.encoding, self.sheet, columns)


class TableUploadForm[T: TableParameters](SchemaForm[T]):
    """The options of an uploaded table. A subclass adds the fields that its `schema` adds."""

    encoding = TextField()
    sheet = TextField()

    def build_payload(self) -> dict[str, Any]:
        return {name: text.strip() for name, text in super().build_payload().items()}


def read_uploaded_table[T](
    request: HttpRequest, parameters: TableParameters, parse_table: Callable[[bytes, TableOptions], Table[T]]
) -> Table[T]:
    """Call `parse_table` on the part `file`. Each error names that part, or the parameter that would resolve it."""
    if len(files := request.FILES.getlist("file")) != 1:
        raise InvalidInputError(FieldError("file", "is required, as one file in multipart/form-data"))
    content = files[0].read(MAX_UPLOAD_BYTES + 1)
    if len(content) > MAX_UPLOAD_BYTES:
        raise PayloadTooLargeError(FieldError("file", f"may be at most {MAX_UPLOAD_BYTES // 2**20} MB"))
    try:
        return parse_table(content, parameters.build_options())
    except OptionError as error:
        parameter = f"{error.field_name.replace('.', '_')}_column" if error.field_name else error.option
        raise InvalidInputError(FieldError(parameter, str(error))) from None
    except InvalidInputError as error:
        raise type(error)(*(FieldError("file", str(item)) for item in error.field_errors)) from None
