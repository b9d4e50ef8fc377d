"""The backup file format: a ZIP with one JSON Lines member for each table, and a manifest with their checksums."""

import hashlib
import json
import zlib
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel

from boards.maintenance.backup.tables import MigrationKey
from crews.common.exceptions import ApplicationError

BACKUP_FORMAT_VERSION = 1
MANIFEST_FILENAME = "crewboard-backup.json"
# A damaged ZIP header can claim any offset (OSError), or encryption or an unknown method (RuntimeError).
_CORRUPT_ARCHIVE_ERRORS = (BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, OSError, RuntimeError)


class TableManifest(BaseModel):
    columns: list[str]
    rows: int
    sha256: str


class Manifest(BaseModel):
    format: int = BACKUP_FORMAT_VERSION
    release: str
    taken_at: datetime
    key_fingerprint: str
    migrations: list[MigrationKey]
    tables: dict[str, TableManifest] = {}

    @property
    def row_count(self) -> int:
        return sum(table_manifest.rows for table_manifest in self.tables.values())

    @property
    def task_count(self) -> int:
        return self.tables["boards.task"].rows


def _encode_column_value(value: object) -> str:
    """Encode a `value` that JSON has no type for, in the form that its field's `to_python` parses."""
    return b64encode(value).decode() if isinstance(value, bytes | memoryview) else str(value)


def write_archive_table(
    archive: ZipFile, label: str, columns: list[str], rows: Iterable[tuple[Any, ...]]
) -> TableManifest:
    """Write `rows` to `archive` as the table `label`, and return the table's entry for the manifest."""
    encoder = json.JSONEncoder(separators=(",", ":"), default=_encode_column_value)
    digest = hashlib.sha256()
    row_count = 0
    with archive.open(f"{label}.jsonl", "w", force_zip64=True) as member:
        for row in rows:
            line = f"{encoder.encode(row)}\n".encode()
            member.write(line)
            digest.update(line)
            row_count += 1
    return TableManifest(columns=columns, rows=row_count, sha256=digest.hexdigest())


def read_archive_table(archive: ZipFile, label: str) -> Iterator[bytes]:
    with archive.open(f"{label}.jsonl") as member:
        yield from member


def read_key_fingerprint(path: Path) -> str | None:
    """Return the secret key fingerprint in the manifest of the backup at `path`, or None if it is not a backup."""
    try:
        with ZipFile(path) as archive:
            return str(json.loads(archive.read(MANIFEST_FILENAME))["key_fingerprint"])
    except _CORRUPT_ARCHIVE_ERRORS:
        return None


@contextmanager
def open_backup(path: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    """Verify every checksum of the backup at `path`, then yield its archive and manifest."""
    with path.open("rb") as file:
        try:
            archive = ZipFile(file)
            manifest = _verify_archive(archive, path)
        except _CORRUPT_ARCHIVE_ERRORS:
            raise ApplicationError(f"{path} is damaged or cut short, or is not a Crewboard backup.") from None
        yield archive, manifest


def _verify_archive(archive: ZipFile, path: Path) -> Manifest:
    content = json.loads(archive.read(MANIFEST_FILENAME))
    if content["format"] > BACKUP_FORMAT_VERSION:
        raise ApplicationError(f"{path} was made by a newer Crewboard ({content['release']}). Upgrade this one.")
    manifest = Manifest.model_validate(content)
    for label, table_manifest in manifest.tables.items():
        with archive.open(f"{label}.jsonl") as member:
            if hashlib.file_digest(member, "sha256").hexdigest() != table_manifest.sha256:  # type: ignore[call-overload]
                raise ApplicationError(f"{path} is damaged: its table {label} does not match its checksum.")
    return manifest
