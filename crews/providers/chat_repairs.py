"""Repairs for the ways in which compatible servers deviate from OpenAI's Chat Completions responses."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.chat_completion_chunk import ChoiceDelta
from pydantic_ai.models.openai import OpenAIStreamedResponse

from crews.providers.messages import Json


def repair_completion(body: Json) -> ChatCompletion:
    """Fill in what a server left out of `body`. Pydantic AI repairs a few more gaps, and rejects the rest."""
    choice = body["choices"][0]
    message = choice["message"]
    calls = message.get("tool_calls") or []
    if (legacy_call := message.pop("function_call", None)) and not calls:
        calls = [{"function": legacy_call}]
    for call in calls:
        call["id"] = str(call.get("id") or "")
        call["function"]["arguments"] = _serialize_arguments(call["function"].get("arguments"))
    choice |= {"index": 0, "message": message | {"role": "assistant", "tool_calls": calls}}
    if usage := body.get("usage"):
        usage |= {name: usage.get(name) or 0 for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
    envelope: Json = {"id": str(body.get("id") or ""), "object": "chat.completion", "model": body.get("model") or ""}
    return ChatCompletion.model_construct(**body | envelope)


def _serialize_arguments(arguments: Any) -> str:
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _parse_object(text: str) -> Json | None:
    """Return `text` parsed as a JSON object, or None if it is incomplete or invalid."""
    if not text.rstrip().endswith("}"):
        return None
    try:
        value: Json = json.loads(text)
    except ValueError, RecursionError:
        return None
    return value


@dataclass(slots=True)
class _PartialCall:
    index: int | None
    id: str
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extra_fields: Json = field(default_factory=dict)  # such as Gemini's thought signature

    @property
    def is_complete(self) -> bool:
        return _parse_object("".join(self.fragments)) is not None

    @property
    def arguments(self) -> str:
        """The joined fragments, or only the last one if the server sent cumulative fragments."""
        is_cumulative = self.fragments and not self.is_complete and _parse_object(self.fragments[-1]) is not None
        return self.fragments[-1] if is_cumulative else "".join(self.fragments)


class _CallAssembler:
    """Joins the deltas of streamed calls, whose `index` and `id` may each be missing, reused or changing."""

    def __init__(self) -> None:
        self._calls: list[_PartialCall] = []
        self._latest_by_index: dict[int | None, _PartialCall] = {}
        self._latest_by_id: dict[str, _PartialCall] = {}

    def add_delta(self, delta: Json) -> None:
        """Merge `delta` into the call that it continues, or start a new call."""
        function = delta.pop("function", None) or {}
        index = delta.pop("index", None)
        call_id = str(delta.pop("id", None) or "")
        name = function.get("name") or ""
        fragment = _serialize_arguments(function.get("arguments"))
        call = self._find_continued_call(index, call_id, name, fragment)
        if call and fragment.lstrip().startswith("{") and call.is_complete:
            if call.id:  # a placeholder or an earlier version of the same call's arguments
                call.fragments.clear()
            else:
                name = name or call.name
                call = None
        if call is None:
            call = _PartialCall(index, call_id)
            self._calls.append(call)
        call.name = name if name.startswith(call.name) else call.name + name
        if fragment:
            call.fragments.append(fragment)
        call.extra_fields |= delta
        self._latest_by_index[index] = self._latest_by_id[call_id] = call

    def _find_continued_call(self, index: int | None, call_id: str, name: str, fragment: str) -> _PartialCall | None:
        """Return the call that a delta with these fields continues, or None if the delta starts a new call."""
        if not self._calls:
            return None
        call = self._calls[-1] if index is None else self._latest_by_index.get(index)
        if call_id and call_id not in self._latest_by_id:  # a new call, unless the server renews the id in each delta
            is_partial_fragment = bool(fragment) and _parse_object(fragment) is None
            is_continued = call and not call.is_complete and (not name or (name == call.name and is_partial_fragment))
            return call if is_continued else None
        if call is None:
            return None if name else self._latest_by_id[call_id] if call_id else self._calls[-1]
        if call_id and call_id != call.id:
            call = self._latest_by_id[call_id]
        names_another_tool = name and call.name and name != call.name and call.fragments
        return None if names_another_tool else call

    def list_calls(self) -> list[Json]:
        """Return each call as one delta. A call that was sent twice under one id is listed once."""
        deltas: dict[tuple[str, str, str], Json] = {}
        for index, call in enumerate(self._calls):
            arguments = call.arguments
            function = {"name": call.name or "unnamed", "arguments": arguments}
            key = call.id or f"index {call.index}", call.name, str(_parse_object(arguments or "{}") or arguments)
            deltas.setdefault(key, call.extra_fields | {"index": index, "id": call.id, "function": function})
        return list(deltas.values())


class RepairedChatStream(OpenAIStreamedResponse):
    async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
        """Yield text as it arrives, and the tool calls in one last chunk."""
        assembler = _CallAssembler()
        async for chunk in super().validate_chunks():
            for choice in (chunk.choices or [])[:1]:
                delta = choice.delta = choice.delta or ChoiceDelta()
                for call in delta.tool_calls or ():
                    assembler.add_delta(call.to_dict(warnings=False))
                if delta.function_call and not delta.tool_calls:
                    assembler.add_delta({"function": delta.function_call.to_dict(warnings=False)})
                delta.tool_calls = None
            yield chunk
        if calls := assembler.list_calls():
            fields: Json = {"choices": [{"index": 0, "delta": {"tool_calls": calls}}]}
            yield ChatCompletionChunk.model_construct(**fields)
