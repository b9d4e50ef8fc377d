"""Creates a backup from a database snapshot, while the installation keeps running."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from django.db import models

from boards.maintenance.backup.archive import MANIFEST_FILENAME, Manifest, read_key_fingerprint, write_archive_table
from boards.maintenance.backup.databases import use_snapshot_transaction
from boards.maintenance.backup.tables import ModelClass, get_applied_migrations, get_backup_models, get_column_names
from boards.maintenance.installation import compute_key_fingerprint
from crews.common.clock import get_current_time
from crews.common.exceptions import ApplicationError

# Takes a label and a total, and yields a function that takes the count completed so far.
ProgressReporter = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


def ignore_progress(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda _: None)


def create_backup(path: Path, progress: ProgressReporter = ignore_progress) -> Manifest:
    """Write a backup to `path` atomically, readable only by its owner, and return its manifest."""
    if not path.parent.is_dir():
        raise ApplicationError(f"There is no directory {path.parent}.")
    if path.exists() and not (path.is_file() and not path.stat().st_size):
        _check_is_replaceable(path)
    descriptor, partial_path = tempfile.mkstemp(prefix=f".{path.name}.", suffix=".partial", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            with use_snapshot_transaction():
                manifest = write_backup(file, progress)
            file.flush()
            os.fsync(descriptor)
        Path(partial_path).replace(path)
    finally:
        Path(partial_path).unlink(missing_ok=True)
    return manifest


def _check_is_replaceable(path: Path) -> None:
    """Raise `ApplicationError` unless `path` is a backup of this installation.

    A scheduled job that lacks the settings finds an empty installation, whose backup must not replace a real one.
    """
    if not (fingerprint := path.is_file() and read_key_fingerprint(path)):
        raise ApplicationError(f"{path} exists and is not a Crewboard backup. Give the name of a new file.")
    if fingerprint != compute_key_fingerprint():
        raise ApplicationError(
            f"{path} is another installation's backup. Check CREWBOARD_HOME, or give the name of a new file."
        )


def write_backup(file: IO[bytes], progress: ProgressReporter) -> Manifest:
    """Write every backed-up table of the current connection to `file`, and return the manifest."""
    migrations = get_applied_migrations()
    written_count = 0
    manifest = Manifest(
        release=version("crewboard"),
        taken_at=get_current_time(),
        key_fingerprint=compute_key_fingerprint(),
        migrations=migrations,
    )
    backup_models = get_backup_models(migrations)

    def iterate_rows(model: ModelClass) -> Iterator[tuple[Any, ...]]:
        nonlocal written_count
        has_binary_column = any(isinstance(field, models.BinaryField) for field in model._meta.concrete_fields)
        rows = model._base_manager.order_by("pk").values_list(*get_column_names(model))
        for row in rows.iterator(2 if has_binary_column else 200):
            yield row
            written_count += 1
            if written_count % 1000 == 0:
                report_progress(written_count)

    total_count = sum(model._base_manager.count() for model in backup_models.values())
    with (
        progress("Backing up", total_count) as report_progress,
        ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for label, model in backup_models.items():
            manifest.tables[label] = write_archive_table(archive, label, get_column_names(model), iterate_rows(model))
        archive.writestr(MANIFEST_FILENAME, manifest.model_dump_json(indent=2))
    return manifest
