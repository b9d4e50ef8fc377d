"""Reads, filters and parses the files of a CrewAI project."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from crews.common.exceptions import ApplicationError, InvalidInputError
from crews.config.document import MAX_DOCUMENT_BYTES, build_json_document, parse_yaml_document

ProjectFiles = Mapping[PurePosixPath, bytes]

MAX_FILES = 2000
MAX_TOTAL_BYTES = 20 * MAX_DOCUMENT_BYTES
YAML_SUFFIXES = (".yaml", ".yml")
JSON_SUFFIXES = (".jsonc", ".json")
_IGNORED_DIRECTORIES = {"venv", "node_modules", "site-packages", "__pycache__", "__MACOSX", "tests"}
_PROJECT_SIZE_MESSAGE = (
    f"A project may have {MAX_FILES:,} YAML, JSON and Python files, and 20 MB of them. Choose one crew's directory."
)
_STRING = r'("(?:\\.|[^"\\])*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])", re.DOTALL)


def _is_ignored_name(name: str) -> bool:
    return name in _IGNORED_DIRECTORIES or (name.startswith(".") and name != "..")


def _is_project_file(path: PurePosixPath) -> bool:
    return path.suffix.lower() in (*YAML_SUFFIXES, *JSON_SUFFIXES, ".py") and not any(map(_is_ignored_name, path.parts))


def read_project_directory(directory: Path) -> dict[str, bytes]:
    """Return the contents of the YAML, JSON and Python files under `directory`, by relative path.

    For a `config` directory next to a crew.py, start from the parent, because crew.py declares the tools.
    """
    if not directory.is_dir():
        raise ApplicationError(f"{directory} is not a directory. Give the directory of a CrewAI project.")
    directory = directory.resolve()
    if directory.name == "config" and any(directory.parent.glob("*crew.py")):
        directory = directory.parent
    files = {}
    total_bytes = 0
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if not _is_ignored_name(name)]
        for path in (Path(parent, name) for name in names if _is_project_file(PurePosixPath(name))):
            if path.is_file():
                with path.open("rb") as file:
                    files[path.relative_to(directory).as_posix()] = content = file.read(MAX_DOCUMENT_BYTES + 1)
                total_bytes += len(content)
                _check_size(len(files), total_bytes)
    return files


def filter_project_files(all_files: Mapping[str, bytes]) -> ProjectFiles:
    """Normalise the paths in `all_files`, keep the project's source files, and enforce the size limits."""
    paths = {PurePosixPath(name.replace("\\", "/")): content for name, content in sorted(all_files.items())}
    files = {path: file_content for path, file_content in paths.items() if _is_project_file(path)}
    _check_size(len(files), sum(map(len, files.values())))
    return files


def _check_size(file_count: int, total_bytes: int) -> None:
    if file_count > MAX_FILES or total_bytes > MAX_TOTAL_BYTES:
        raise ApplicationError(_PROJECT_SIZE_MESSAGE)


def find_files_by_stem(files: ProjectFiles, stem: str, suffixes: tuple[str, ...]) -> list[PurePosixPath]:
    """Return the files named `stem` with one of `suffixes`: one for each directory, preferring the earlier suffix."""
    names = [f"{stem}{suffix}".lower() for suffix in reversed(suffixes)]
    matches = (path for name in names for path in files if path.name.lower() == name)
    return list({path.parent: path for path in matches}.values())


def get_file_content(files: ProjectFiles, path: PurePosixPath) -> bytes:
    if len(files[path]) > MAX_DOCUMENT_BYTES:
        raise ApplicationError(f"{path}: a file may be at most 1 MB.")
    return files[path]


def parse_data_file(files: ProjectFiles, path: PurePosixPath) -> Any:
    content = get_file_content(files, path)
    try:
        if path.suffix.lower() in YAML_SUFFIXES:
            return parse_yaml_document(content).data
        return build_json_document(_parse_jsonc(content)).data
    except InvalidInputError as error:
        raise ApplicationError(f"{path}: {error}") from None
    except UnicodeError:
        raise ApplicationError(f"{path}: save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ApplicationError(f"{path}: not valid JSON: {error}") from None


def _parse_jsonc(content: bytes) -> Any:
    """Parse JSON with comments and trailing commas. Line breaks are kept, so that an error names the right line."""
    text = content.decode(json.detect_encoding(content))
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    return json.loads(_TRAILING_COMMA.sub(lambda match: match[1] or "", text))
