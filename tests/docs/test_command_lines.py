import re
import shlex
from itertools import takewhile

import pytest
from django.core.management import CommandError, load_command_class

from boards.project.cli import list_commands
from tests.docs.manual import INLINE, extract_code, parametrize_pages

# Where a shell would take the word for a command, and not for an image's or a volume's name.
COMMAND_PATTERN = re.compile(r"(?:^|^\$ |\$\(|[|;&] |exec \w+ )(?:\w+=\S+ )*crewboard (?=(.*))")
DJANGO_COMMANDS = {"check", "makemigrations", "shell", "showmigrations"}


def extract_commands(line):
    for rest in COMMAND_PATTERN.findall(line):
        words = shlex.shlex(rest, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        yield list(takewhile(lambda word: not re.fullmatch(r"[()<>|;&]+", word), words))


def find_error(name, arguments, is_complete=True):
    """Return the command's parse error, or None.

    Unless `is_complete`, arguments may be missing or NAME placeholders.
    """
    if name.isupper() or {name, *arguments} & {"--help", "--version"}:
        return None
    if name not in {*list_commands(), *DJANGO_COMMANDS}:
        return "there is no such command"
    parser = load_command_class("django.core" if name in DJANGO_COMMANDS else "boards", name).create_parser(
        "crewboard", name
    )
    try:
        parser.parse_args(arguments if is_complete else [word.strip("[]") for word in arguments])
    except CommandError as error:
        if is_complete or not re.search(r"are required|expected one argument|: '[A-Z_]+'", str(error)):
            return str(error)
    return None


@parametrize_pages
def test_command_lines_parse(page):
    calls = [(code, call) for code in extract_code(page) for line in code.lines for call in extract_commands(line)]
    errors = {shlex.join(call): find_error(call[0], call[1:], code.language != INLINE) for code, call in calls}
    assert {call: error for call, error in errors.items() if error} == {}


@pytest.mark.parametrize(
    "line", ["crewboard aply x", 'curl -H "Bearer $(crewboard key make x)"', "A=1 crewboard apply x --dry-rum"]
)
def test_invalid_command_line_is_detected(line):
    ((name, *arguments),) = extract_commands(line)
    assert find_error(name, arguments, is_complete=False)
