"""The base class of Crewboard's commands, and their shared arguments and progress bar."""

import sys
from argparse import RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management.base import BaseCommand, CommandParser, DjangoHelpFormatter
from django.db import Error as DatabaseError

from boards.maintenance.installation import prepare_database
from crews.accounts.actor import ROLES, Role, build_roles
from crews.common import exact_json
from crews.common.exceptions import ApplicationError
from crews.common.text import is_storable
from crews.config.models import Crew


class _HelpFormatter(DjangoHelpFormatter, RawDescriptionHelpFormatter):
    pass


class CrewboardCommand(BaseCommand):
    """A command whose help is its module's docstring, and whose expected errors exit with one line on stderr."""

    requires_system_checks: list[str] = []
    suppressed_base_arguments = {
        *("--version", "--verbosity", "--settings", "--pythonpath", "--traceback", "--no-color", "--force-color")
    }
    prepares_database = True
    has_optional_positionals = False

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        self.help = sys.modules[type(self).__module__].__doc__ or ""
        parser = super().create_parser(prog_name, subcommand, formatter_class=_HelpFormatter, **kwargs)
        if self.has_optional_positionals:
            # Otherwise argparse rejects `submit CREW --wait TEXT`, because it matches TEXT as absent before the option.
            parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]
        return parser

    def execute(self, *args: Any, **options: Any) -> None:
        try:
            values = (item for value in options.values() for item in (value if isinstance(value, list) else [value]))
            if not all(is_storable(value) for value in values if isinstance(value, str)):
                raise ApplicationError("An argument is not valid UTF-8.")
            if self.prepares_database:
                prepare_database()
            super().execute(*args, **options)
        except ApplicationError as error:
            sys.exit(str(error))
        except DatabaseError as error:
            sys.exit(f"The database can't be used: {' '.join(str(error).split())}")
        except UnicodeError as error:
            sys.exit(f"Some text is not valid UTF-8: {error}")
        except OSError as error:
            sys.exit(f"{error.filename or 'Error'}: {error.strerror or error}")

    def print_notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.stderr.write(note, style_func=str)

    def print_result(self, options: dict[str, Any], data: Any, text: str) -> None:
        """Print `data` as JSON, in the REST API's formats, if `--json` was given. Otherwise print `text`."""
        if options["json"]:
            text = exact_json.dumps(data, indent=2)
        self.stdout.write(text)


def add_json_argument(parser: CommandParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_role_arguments(parser: CommandParser, role_help: str) -> None:
    parser.add_argument("--role", choices=ROLES, help=role_help)
    parser.add_argument("--crew", action="append", default=[], help="only on this crew; may be repeated")


def parse_role_options(options: dict[str, Any], default: Role) -> dict[str, str]:
    """Return the roles by scope that `--role` and `--crew` select. `default` applies without `--role`."""
    return build_roles(options["role"] or default, [Crew.objects.get_by_slug(slug).slug for slug in options["crew"]])


@contextmanager
def display_progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on stderr if it is a terminal, and yield a function that takes the completed count."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar_id = progress.add_task(label, total=total)
        yield lambda completed_count: progress.update(bar_id, completed=completed_count)
