"""Converts a Pydantic AI response to a `ModelReply`, keeping the reasoning that later requests must send back."""

import json
import re
import secrets
from contextlib import suppress

from pydantic import TypeAdapter
from pydantic_ai.messages import ModelResponse, ModelResponsePart, TextPart, ThinkingPart, ToolCallPart

from crews.common import exact_json
from crews.common.text import sanitize_text
from crews.providers.messages import FinishReason, Json, ModelReply, Prompt, ToolCall, Usage
from crews.providers.reasoning import strip_reasoning
from crews.providers.text_calls import parse_text_calls

# Pydantic AI recognizes only OpenAI's finish reasons, and compatible servers have their own.
_COMPLETE_FINISH_REASONS = (
    "stop",
    "tool_call",
    "tool_calls",
    "tool_use",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "complete",
)
_PORTABLE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_INLINE_REASONING_ID = "content"  # as Pydantic AI marks reasoning that came in the text
_PARTS_ADAPTER = TypeAdapter(list[ModelResponsePart])


def convert_model_response(response: ModelResponse, model: str, prompt: Prompt) -> ModelReply:
    """Convert the `response` of `model` to `prompt`, separating reasoning and recovering calls written as text."""
    if not (response.parts or response.finish_reason or response.usage.input_tokens):
        raise ValueError("The response has no parts, finish reason or usage.")  # Google's SDK accepts any JSON
    finish_reason = _normalize_finish_reason(response)
    usage = response.usage
    _separate_reasoning(response)
    if finish_reason == FinishReason.COMPLETE and not response.tool_calls:
        finish_reason = _recover_text_calls(response, prompt)
    _sanitize_response(
        response, {call.id for message in prompt.messages if isinstance(message, ModelReply) for call in message.calls}
    )
    return ModelReply(
        *_extract_text_and_calls(response),
        finish_reason=finish_reason,
        usage=Usage(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens),
        # Truncated reasoning has no valid signature.
        provider_data=_serialize_provider_data(response, model) if finish_reason == FinishReason.COMPLETE else None,
    )


def get_raw_finish_reason(response: ModelResponse) -> str | None:
    return response.finish_reason or (response.provider_details or {}).get("finish_reason")


def _normalize_finish_reason(response: ModelResponse) -> FinishReason:
    """Return the finish reason of `response`.

    An unknown reason, such as Gemini's `OTHER` or DeepSeek's `insufficient_system_resource`, means truncation.
    """
    reason = (get_raw_finish_reason(response) or "stop").casefold()
    if reason in _COMPLETE_FINISH_REASONS:
        return FinishReason.COMPLETE
    return FinishReason.REFUSED if reason == "content_filter" else FinishReason.TRUNCATED


def _separate_reasoning(response: ModelResponse) -> None:
    """Leave only the answer in the text parts of `response`."""
    text = _get_answer_text(response)
    if (answer := strip_reasoning(text)) == text:
        return
    parts: list[ModelResponsePart] = [TextPart(answer)] if answer else []
    if text.lstrip().startswith("<think>"):  # some models need it back in later turns
        reasoning = text.partition("<think>")[2].partition("</think>")[0].strip()
        parts.insert(0, ThinkingPart(reasoning, id=_INLINE_REASONING_ID))
    _replace_text_parts(response, parts)


def _recover_text_calls(response: ModelResponse, prompt: Prompt) -> FinishReason:
    """Turn the calls in the text of `response` into call parts, and return how the reply ended."""
    parsed = parse_text_calls(_get_answer_text(response), prompt)
    if parsed is None:
        has_lost_call = prompt.tools and get_raw_finish_reason(response) == "tool_call"
        return FinishReason.MALFORMED_CALL if has_lost_call else FinishReason.COMPLETE
    if not parsed.calls:
        return FinishReason.MALFORMED_CALL
    calls = [ToolCallPart(call.name, exact_json.dumps(call.arguments), "") for call in parsed.calls]
    _replace_text_parts(response, [TextPart(parsed.preamble), *calls] if parsed.preamble else [*calls])
    return FinishReason.COMPLETE


def _replace_text_parts(response: ModelResponse, parts: list[ModelResponsePart]) -> None:
    other_parts = [part for part in response.parts if not isinstance(part, TextPart | ToolCallPart)]
    response.parts = [*other_parts, *parts, *response.tool_calls]


def _get_answer_text(response: ModelResponse) -> str:
    """Return the text of `response`, without the commentary that OpenAI's models may write before a final answer."""
    final_texts = [
        part.content
        for part in response.parts
        if isinstance(part, TextPart) and (part.provider_details or {}).get("phase") == "final_answer"
    ]
    return "".join(final_texts) or response.text or ""


def restore_provider_parts(reply: ModelReply, model: str) -> list[ModelResponsePart] | None:
    """Return the original parts of `reply`, or None unless `model` wrote the reply and it is unmodified."""
    if reply.provider_data is None or reply.provider_data["model"] != model:
        return None
    parts = _PARTS_ADAPTER.validate_json(reply.provider_data["parts"])
    if _extract_text_and_calls(ModelResponse(parts)) != (reply.text, reply.calls):
        return None
    return [
        TextPart(f"<think>\n{part.content}\n</think>")
        if isinstance(part, ThinkingPart) and part.id == _INLINE_REASONING_ID
        else part
        for part in parts
    ]


def _sanitize_response(response: ModelResponse, used_ids: set[str]) -> None:
    """Make the text and calls of `response` safe to store, and replace call ids that are invalid or in `used_ids`."""
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            if part.tool_call_id in used_ids or not _PORTABLE_CALL_ID.fullmatch(part.tool_call_id):
                part.tool_call_id = f"call_{secrets.token_hex(12)}"
            used_ids.add(part.tool_call_id)
            # Some servers leave Harmony's namespace or channel in the name.
            part.tool_name = sanitize_text(part.tool_name.partition("<|")[0].removeprefix("functions."))
            arguments = part.args or {}
            if isinstance(arguments, str) and arguments.startswith('"{'):  # encoded twice
                with suppress(ValueError):
                    arguments = json.loads(arguments)
            part.args = sanitize_text(
                arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
            )
        elif isinstance(part, TextPart) or (isinstance(part, ThinkingPart) and not part.signature):
            part.content = sanitize_text(part.content)


def _extract_text_and_calls(response: ModelResponse) -> tuple[str, tuple[ToolCall, ...]]:
    calls = tuple(ToolCall(part.tool_call_id, part.tool_name, str(part.args)) for part in response.tool_calls)
    return _get_answer_text(response), calls


def _serialize_provider_data(response: ModelResponse, model: str) -> Json | None:
    """Serialize the parts of `response` if they have reasoning or provider details, and otherwise return None."""
    if not any(isinstance(part, ThinkingPart) or part.provider_details for part in response.parts):
        return None
    # One JSON string, so that the database neither reorders the keys nor receives a NUL character.
    return {"model": model, "parts": _PARTS_ADAPTER.dump_json(list(response.parts), exclude_none=True).decode()}
