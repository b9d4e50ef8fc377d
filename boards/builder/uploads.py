"""Reads a crew file or a CrewAI project from uploaded files."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import PurePosixPath

from django.core.files.uploadedfile import UploadedFile

from crews.common.exceptions import ApplicationError
from crews.config.document import MAX_DOCUMENT_BYTES, Document, parse_yaml_document
from crews.config.validation.crew import reject_curly_quotes
from crews.importer.crewai import import_project
from crews.importer.files import MAX_TOTAL_BYTES, filter_project_files
from crews.importer.report import Note


def read_crew_upload(uploads: Sequence[UploadedFile[bytes]]) -> tuple[Document, list[Note]]:
    """Return the unvalidated crew document in `uploads`, with the importer's notes if it is a CrewAI project."""
    if not uploads:
        raise ApplicationError("Choose a crew file, or the files of a CrewAI project.")
    files: dict[str, bytes] = {}
    for upload in uploads:
        name = upload.name or ""
        if name.lower().endswith(".zip"):
            files |= _extract_zip_files(upload)
        else:
            files[name] = upload.read(MAX_DOCUMENT_BYTES + 1)
    if len(files) == 1 and not (name := next(iter(files))).lower().endswith((".py", ".jsonc")):
        document = parse_yaml_document(files[name])
        if isinstance(document.data, dict) and "crew" in document.data:
            reject_curly_quotes(document)  # dumping the draft would hide them inside straight quotes
            return document, []
    imported = import_project(files)
    return Document(imported.document), list(imported.report)


def _extract_zip_files(upload: UploadedFile[bytes]) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(upload) as archive:
            project_paths = filter_project_files(dict.fromkeys(archive.namelist(), b""))
            members = [
                member
                for member in archive.infolist()
                if PurePosixPath(member.filename.replace("\\", "/")) in project_paths
            ]
            if sum(member.file_size for member in members) > MAX_TOTAL_BYTES:
                message = f"{upload.name} holds over 20 MB of YAML, JSON and Python. Zip one crew's directory."
                raise ApplicationError(message)
            return {member.filename: archive.open(member).read(MAX_DOCUMENT_BYTES + 1) for member in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ApplicationError(f"{upload.name} can't be opened as a zip file: {error}") from None
