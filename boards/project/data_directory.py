"""The data directory, and the secret key that is stored in it.

This module is outside `settings` because `cli` imports it before it sets the demo's environment, and importing anything
from that package reads the environment.
"""

import os
import secrets
from functools import cache
from pathlib import Path

from filelock import FileLock

DEFAULT_DATA_DIRECTORY = "~/.crewboard"


def parse_directory(path: str) -> Path:
    try:
        directory = Path(path).expanduser().resolve()
        if directory.is_file():
            raise ValueError(f"names a file, not a directory: {directory}")
    except (OSError, RuntimeError) as error:  # the latter for ~ with an unknown user
        raise ValueError(f"can't be used: {error}") from None
    return directory


@cache
def get_or_create_secret_key(data_directory: Path) -> str:
    """Return the key stored in `data_directory`.

    It is generated on first use, so that each installation has its own.
    """
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = data_directory / "secret_key"
    with FileLock(data_directory / "secret_key.lock"):
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            with path.open("w") as file:
                file.write(secrets.token_urlsafe(50))
                file.flush()
                os.fsync(file.fileno())
        return path.read_text().strip()
