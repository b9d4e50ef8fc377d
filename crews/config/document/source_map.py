"""A crew file as plain data, with the line number, literal and comments of each key path."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crews.common.exceptions import FieldError

YAML_TAG_PREFIX = "tag:yaml.org,2002:"
CURLY_QUOTES = "“”„‘’‚"

KeyPath = tuple[str | int, ...]


def format_key_path(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


class Comment(NamedTuple):
    above: str = ""  # whole lines
    inline: str = ""


Comments = dict[KeyPath, Comment]  # by the path of the key or item; `()` has those at the end of the file


@dataclass
class Document:
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    scalar_literals: dict[KeyPath, str] = field(default_factory=dict)  # how numbers and booleans were written
    curly_quoted_paths: list[KeyPath] = field(default_factory=list)  # YAML treats such quotes as text
    comments: Comments | None = None  # None for JSON and forms, which can't express comments

    def build_field_error(self, path: KeyPath, message: str) -> FieldError:
        """Return an error for `path`, with the line number of its longest prefix that is in the file."""
        prefixes = (path[:length] for length in range(len(path), 0, -1) if path[:length] in self.lines)
        return FieldError(format_key_path(path), message, next((self.lines[prefix] for prefix in prefixes), None))

    def set_value(self, path: KeyPath, value: Any) -> bool:
        """Replace the value at `path`. Return False if there is none, as when `path` leads through a shorthand."""
        parent: Any = self.data
        for part in path[:-1]:
            parent = parent[part] if type(parent) in (dict, list) else None
        exists = isinstance(parent, list) or (isinstance(parent, dict) and path[-1] in parent)
        if exists:
            parent[path[-1]] = value
        return exists

    def keep_as_text(self, path: KeyPath) -> bool:
        """Replace the number or boolean at `path` with its literal text, and return whether there was one."""
        if path in self.scalar_literals and self.set_value(path, self.scalar_literals.pop(path)):
            return True
        return len(path) > 1 and path[-1] == 0 and self.keep_as_text(path[:-1])  # a scalar in place of a list
