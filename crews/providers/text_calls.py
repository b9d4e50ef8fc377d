"""Finds the tool calls that a server leaves in a reply's text when it has no parser for the model's syntax."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from crews.providers.call_syntax import BAR, WRAPPER_NAME, TextCall, parse_calls
from crews.providers.messages import ModelReply, Prompt, UserMessage
from crews.providers.quoting import is_json_document, mask_inline_quotations, mask_quotations

_OPENING = re.compile(
    rf"<(?:\|?{WRAPPER_NAME}\|?>|{BAR}tool[_▁]calls?[_▁](?:section_)?(?:begin|start){BAR}>"
    rf"|\|(?:python_tag|python_start|START_ACTION|action_start)\|>"
    rf"|(?P<header>{BAR}DSML{BAR}|function=|(?:invoke|function) name=))"
    r"|\[TOOL_(?:CALLS?|REQUEST)\]|functools(?=\[\{)|to=(?P<recipient>functions\.|[\w.]{1,100}[^\n]{0,40}<\|message\|>)"
)
_PAYLOAD = re.compile(r"\s*(?:[{\[]|<(?!/)|```|[A-Za-z_][\w.:-]{0,99}(?:[(\[<\n]|\s*\{|\s*<arg_key>))")
_PROSE = re.compile(r" [a-z]+ ")
_JSON_START = re.compile(r"\s*(?:```\w*\s*)?(?:\[\s*)?\{")
_FORMATTING = re.compile(r"```\w*|\\[nrt]|[\s\\`]")  # what a code fence or a JSON string adds to a quotation

# Each has one group, which is a call only if it is the name of a tool that was offered.
_NAMED_CALLS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"""(?:name|action)["']\s*:\s*["'](?:functions\.)?([\w-]+)["']\s*,\s*(?:"id"\s*:\s*"[^"]*"\s*,\s*)?"""
        r"""["'](?:arg|parameters|\w*input)""",
        r"""^[ \t]*\{\s*["']([\w-]+)["']\s*:\s*\{""",
        r"""\{\s*["']name["']\s*:\s*["']([\w-]+)["']\s*\}""",
        r"(?:\[|\b(?:functions|default_api)\.)([\w-]+)(?:\(|:\d)",
        r"""\}\s*,\s*["']name["']\s*:\s*["']([\w-]+)["']\s*\}""",
        r"""\{\s*["'](?:tool|tool_name|function)["']\s*:\s*["']([\w-]+)["']""",
        r"""<(?:function=|invoke name=")?([\w-]+)"? ?/?>""",
        r"""<([\w-]+) [\w-]+=["']""",
        r"""<(?:tool|function)\w{0,10}(?: name=["']|>\s*)([\w-]+)\s*["'<]""",
        r"(?i)^(?:>>>|✿FUNCTION✿:|(?:action|(?:tool|function)[ _]call):) ?([\w-]+) *(?:$|[{(])",
        r"(?<![\w-])([\w-]+)\((?:\)|\{|\w+ ?=)",
        r"(?:<tool_call>|\[TOOL_CALLS\]|\[(?:Tool[ _]call|Calling tool):)\s*([\w-]+)",
        r"^[ \t]*(?:\[|print\(|\w+\.|Action: ){0,3}([\w-]+)(?:\((?!e?s\))|\s?\{|\[ARGS\]|\s*\nAction Input:)",
    )
]
_POSSIBLE_CALL = re.compile(
    rf"{_OPENING.pattern}|(?:\[\s*)?\{{\s*(?:[\"']|\Z)|```(?:json|xml|tool)|<(?:invoke\b|{BAR})"
    r"|^(?:Action:|\[?\w+[({]|\w+_\w*\Z)|[<◁][^\s<>▷]{0,60}\Z|\[(?:[\w/]{0,100}|[A-Z ]{1,30})\Z",
    re.MULTILINE,
)
_LINE_OPENINGS = ("Action:", "functools[{", "```json", "```xml", "```tool")


@dataclass(frozen=True, slots=True)
class ParsedText:
    preamble: str  # the text before the calls
    calls: list[TextCall]  # empty if the text attempts a call that is invalid or ambiguous


def parse_text_calls(text: str, prompt: Prompt) -> ParsedText | None:
    """Return the calls in `text`, which is a reply to `prompt`, or None if it attempts no call."""
    opening_index = _find_opening(text)
    if not prompt.tools:  # a summary or a verdict may well quote a call
        return ParsedText("", []) if opening_index is not None and not text[:opening_index].strip() else None
    schemas = {tool.name: tool.parameters for tool in prompt.tools}
    if opening_index is not None:
        markup = text[opening_index:]
        calls = parse_calls(markup, schemas)
        return ParsedText(text[:opening_index].strip(), [] if _is_quoted_from_prompt(markup, calls, prompt) else calls)
    names_tool = any(name in text for name in schemas)
    starts_with_json = _JSON_START.match(text) is not None
    if not (names_tool or starts_with_json):
        return None
    calls = parse_calls(text.strip().strip("`") if text.count("`") == 2 else text, schemas)
    if calls and (all(call.name in schemas for call in calls) or (starts_with_json and not prompt.expects_json)):
        return ParsedText("", [] if _is_quoted_from_prompt(text, calls, prompt) else calls)
    if prompt.expects_json and is_json_document(text):
        return None
    # Amid prose, an untagged call may be an example. It is not run, and the model is asked again.
    return ParsedText("", []) if _has_named_call(text, schemas) else None


def _is_quoted_from_prompt(markup: str, calls: list[TextCall], prompt: Prompt) -> bool:
    """Return whether a message or a tool result in `prompt` holds `markup`, or a tagged call to one of its tools."""
    unformatted_markup = _FORMATTING.sub("", markup)
    for message in prompt.messages:
        if isinstance(message, ModelReply):
            continue
        text = message.text if isinstance(message, UserMessage) else message.content
        names_tool = any(call.name in text for call in calls)
        if names_tool and (_OPENING.search(text) or unformatted_markup in _FORMATTING.sub("", text)):
            return True
    return False


def _find_opening(text: str) -> int | None:
    """Return the index of the first tag in `text` that opens a call, and is not quoted or mentioned in a sentence."""
    if not _OPENING.search(text) or is_json_document(text):
        return None
    for opening in _OPENING.finditer(mask_quotations(text)):
        starts_line = opening.start() == 0 or text[opening.start() - 1] == "\n"
        has_payload = opening["header"] or opening["recipient"] or _PAYLOAD.match(text, opening.end())
        if has_payload or (starts_line and not _PROSE.match(text, opening.end())):
            return opening.start()
    return None


def _has_named_call(text: str, tool_names: Collection[str]) -> bool:
    unquoted_text = mask_inline_quotations(text)
    return any(match[1] in tool_names for pattern in _NAMED_CALLS for match in pattern.finditer(unquoted_text))


def truncate_at_possible_call(unfinished_text: str) -> str:
    """Return `unfinished_text` up to anything that is, or could become, a call or a tag."""
    if possible_call := _POSSIBLE_CALL.search(unfinished_text):
        unfinished_text = unfinished_text[: possible_call.start()]
    earlier_lines, _, last_line = unfinished_text.rpartition("\n")
    may_open_call = any(opening.startswith(last_line) for opening in _LINE_OPENINGS)
    return (earlier_lines if may_open_call else unfinished_text).rstrip()
