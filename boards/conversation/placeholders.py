"""The placeholders in a saved reply, such as `{number}` and `{attributes.user.name}`."""

import re
from collections.abc import Mapping
from typing import Any

from crews.common import exact_json
from crews.common.names import format_suggestion

PLACEHOLDER_NAMES = ("requester", "number", "external_id", "crew", "me")
_ATTRIBUTE_PREFIX = "attributes."
_PLACEHOLDER_PATTERN = re.compile(r"\{([A-Za-z_]\w*(?:\.[\w-]+)*)\}")


def check_placeholders(text: str) -> str:
    """Return `text`, or raise `ValueError` if it has a placeholder that no task could fill."""
    for name in _PLACEHOLDER_PATTERN.findall(text):
        if name not in PLACEHOLDER_NAMES and not name.startswith(_ATTRIBUTE_PREFIX):
            raise ValueError(f"there is no placeholder “{name[:80]}”{format_suggestion(name, PLACEHOLDER_NAMES)}")
    return text


def fill_reply_placeholders(text: str, values: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return `text` with its placeholders filled from `values`, and those left in it because they have no value."""
    missing: dict[str, None] = {}

    def replace_placeholder(match: re.Match[str]) -> str:
        value: Any = values
        for key in match[1].split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is None or value == "" or isinstance(value, Mapping | list):
            missing[match[0]] = None
            return match[0]
        return value if isinstance(value, str) else exact_json.dumps(value)

    return _PLACEHOLDER_PATTERN.sub(replace_placeholder, text), list(missing)
