"""Detects that a server silently dropped part of a prompt, as Ollama does beyond its context window."""

import re
from collections.abc import Iterator

from crews.providers.messages import ModelReply, Prompt, Usage, UserMessage

_MIN_CONTEXT_WINDOW = 128  # a lower count is a placeholder, and not a measurement
_MIN_MISSING_TOKENS = 500
_MIN_REPORTED_FRACTION = 0.75
_USUAL_CHARACTERS_PER_TOKEN = 5
# Tokenizers split text at about these boundaries before they merge bytes, so each match is at least one token.
_TOKEN_CANDIDATE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,2}|\d{1,3}|[^\W\d_]+|[^\w\s]{2,}|[^\w\s](?!\w)")


def is_prompt_truncated(prompt: Prompt, usage: Usage) -> bool:
    """Return whether `usage` reports far fewer input tokens than `prompt` has under any common tokenizer."""
    reported_count = usage.input_tokens
    if reported_count < _MIN_CONTEXT_WINDOW or reported_count < usage.cache_read_tokens:
        return False  # in the second case, the server counts only the tokens that were not cached
    texts = list(_iterate_texts(prompt))
    size = sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)
    if size <= reported_count * _USUAL_CHARACTERS_PER_TOKEN:
        return False
    minimum_count = sum(len(_TOKEN_CANDIDATE.findall(text)) for text in texts)
    return reported_count < min(minimum_count * _MIN_REPORTED_FRACTION, minimum_count - _MIN_MISSING_TOKENS)


def _iterate_texts(prompt: Prompt) -> Iterator[str]:
    yield prompt.system
    yield from (tool.description for tool in prompt.tools)
    for message in prompt.messages:
        if isinstance(message, ModelReply):
            yield message.text
            yield from (call.arguments for call in message.calls)
        else:
            yield message.text if isinstance(message, UserMessage) else message.content
