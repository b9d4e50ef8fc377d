"""The form that uploads a crew file or a CrewAI project."""

from django.core.exceptions import ValidationError

from boards.builder.uploads import read_crew_upload
from crews.common.exceptions import ApplicationError
from crews.common.forms import FileListField, InputForm
from crews.config.document import Document
from crews.importer.report import Note


class CrewUploadForm(InputForm):
    files = FileListField()  # type: ignore[assignment]  # the metaclass moves it, so `Form.files` is unaffected

    def clean_files(self) -> tuple[Document, list[Note]]:
        try:
            return read_crew_upload(self.cleaned_data["files"])
        except ApplicationError as error:
            raise ValidationError(str(error)) from None
