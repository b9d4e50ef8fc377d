"""The entry point of the `crewboard` command. Its top-level help does not import Django, so that it prints quickly."""

import ast
import difflib
import gc
import os
import sys
from importlib.metadata import version
from pathlib import Path

from crews.common.console import guard_standard_streams, restart_if_ascii_locale

_COMMANDS_DIRECTORY = Path(__file__).parent.parent / "management" / "commands"
# Django's built-in commands. Its `migrate` would skip the check of the secret key, and every command migrates.
_ALLOWED_DJANGO_COMMANDS = ("check", "makemigrations", "shell", "showmigrations")


def list_commands() -> dict[str, str]:
    """Return each command's name, with the first line of its module's docstring, without importing the module."""
    paths = sorted(_COMMANDS_DIRECTORY.glob("[!_]*.py"))
    return {path.stem: (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0] for path in paths}


def format_usage() -> str:
    listing = "\n".join(f"  {name:<10}{summary}" for name, summary in list_commands().items())
    return (
        f"usage: crewboard COMMAND [--help]\n\nA Kanban board on which crews of AI agents work requests.\n\n{listing}"
    )


def main() -> None:
    restart_if_ascii_locale()
    with guard_standard_streams():
        _run_command()


def _run_command() -> None:
    """Set up Django and run the command that `sys.argv` names, or print the top-level help."""
    if len(sys.argv) == 3 and sys.argv[1] == "help":
        sys.argv[1:] = [sys.argv[2], "--help"]
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in ("--help", "-h", "help", "--version"):
        print(version("crewboard") if name == "--version" else format_usage())
        return
    if not (_COMMANDS_DIRECTORY / f"{name}.py").is_file() and name not in _ALLOWED_DJANGO_COMMANDS:
        close_matches = difflib.get_close_matches(name, list_commands(), n=1)
        hint = f"Did you mean {close_matches[0]}?" if close_matches else "See crewboard --help."
        sys.exit(f"There is no command “{name}”. {hint}")
    if name == "demo":
        _use_demo_directory()
    gc.set_threshold(50_000, 20, 100)  # imports and runs make many objects and few cycles, so collect less often
    os.environ["DJANGO_SETTINGS_MODULE"] = "boards.project.settings"

    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line

    try:
        django.setup()
        if name in ("shell", "showmigrations"):
            from boards.maintenance.installation import create_data_directory

            create_data_directory()
        execute_from_command_line(["crewboard", *sys.argv[1:]])
    except ImproperlyConfigured as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _use_demo_directory() -> None:
    """Point the environment at the demo's own data directory, so that the demo never changes a real installation."""
    from boards.project.data_directory import DEFAULT_DATA_DIRECTORY

    os.environ["CREWBOARD_HOME"] = str(Path(os.environ.get("CREWBOARD_HOME") or DEFAULT_DATA_DIRECTORY, "demo"))
    for name in ("DATABASE_URL", "REDIS_URL", "CREWBOARD_URL", "CREWBOARD_SECRET_KEY"):
        os.environ.pop(name, None)
