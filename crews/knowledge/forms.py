"""The form that uploads documents."""

from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile

from crews.common.forms import FileListField, InputForm


class DocumentUploadForm(InputForm):
    file = FileListField()

    def clean_file(self) -> list[UploadedFile[bytes]]:
        files: list[UploadedFile[bytes]] = self.cleaned_data["file"]
        if not files:
            raise ValidationError("choose a file first")
        return files
