"""Distinguishes markup that an answer quotes from markup that the model emits as syntax."""

import json
import re

_FENCE = "```"
_FENCED_BLOCK = re.compile(r"```.*?```", re.DOTALL)
_CODE_SPAN = re.compile(r"(?<!`)(`{1,2})[^`]+\1")
_QUOTED_TAG = re.compile(r"""(?<![\w.!?])["'“‘][<\[◁][^\s"'”’]{1,40}[>\]▷]["'”’]""")


def is_json_document(text: str) -> bool:
    """Return whether all of `text` is a JSON object or array. Any markup in one is inside a string."""
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text, strict=False)
    except ValueError, RecursionError:
        return False
    return True


def mask_quotations(text: str) -> str:
    """Overwrite the code blocks and inline quotations of `text` with letters, keeping every index."""
    if text.count(_FENCE) % 2 == 0:
        text = _FENCED_BLOCK.sub(_mask_match, text)
    return mask_inline_quotations(text)


def mask_inline_quotations(text: str) -> str:
    """Overwrite the code spans of `text`, and tags between quotation marks, with letters, keeping every index."""
    # With an unpaired backtick, it is unknown which side of each is code.
    lines = (line if line.count("`") % 2 else _CODE_SPAN.sub(_mask_match, line) for line in text.split("\n"))
    return _QUOTED_TAG.sub(_mask_match, "\n".join(lines))


def _mask_match(match: re.Match[str]) -> str:
    return "x" * len(match[0])
