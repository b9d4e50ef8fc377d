"""Crewboard as a user installs it, outside the checkout."""

import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]


@cache
def install_wheel(directory):
    """Build a wheel from the files that .dockerignore admits, install it under `directory`, and return its path.

    Its dependencies come from the current environment.
    """
    source, site = directory / "wheel-source", directory / "wheel-site"
    source.mkdir()
    for name in re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, source)
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--compile-bytecode"]
    subprocess.run([*install, "--target", site, source], check=True)
    shutil.rmtree(source)
    return site
