"""A scripted model, which speaks Chat Completions. Tests give each agent a model name of its own."""

import json
import re
import uuid
from dataclasses import dataclass

from aiohttp import web

from crews.agents.claims import CLAIM_REQUIREMENT
from crews.providers.history import FILLER_REPLY
from tests.support.loopback import LoopbackServer, pop_next_reply, resolve_scripted_reply


def build_tool_call(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"type": "function", "function": function}]}


def combine_tool_calls(*calls, note=None):
    """Return one reply with the tool calls of all `calls`, and `note` as its text."""
    return {"content": note, "tool_calls": [call for reply in calls for call in reply["tool_calls"]]}


def build_classifier_reply(agent, confidence=0.9, **fields):
    """Return the classifier's reply that routes a task to `agent`."""
    return json.dumps({"agent": agent, "confidence": confidence, "reason": "It fits.", **fields})


def build_verdict_reply(approved, feedback=""):
    return json.dumps({"verdict": "approve" if approved else "revise", "feedback": feedback})


class StreamedReply:
    """A streamed reply. Each chunk is text, a `BlockedResponse`, a `build_tool_call` result or `DISCONNECT`."""

    def __init__(self, *chunks, finish_reason="stop"):
        self.chunks = chunks
        self.finish_reason = finish_reason


DISCONNECT = object()  # the connection is lost


@dataclass
class RecordedModelRequest:
    body: dict

    @property
    def model(self):
        return self.body["model"]

    @property
    def system(self):
        return self.body["messages"][0]["content"]

    @property
    def text(self):
        return "\n".join(str(message.get("content") or "") for message in self.body["messages"])

    @property
    def files(self):
        """The images and PDFs, as data URLs."""
        parts = [
            part
            for message in self.body["messages"]
            if isinstance(message.get("content"), list)
            for part in message["content"]
        ]
        return [
            part["file"]["file_data"] if "file" in part else part["image_url"]["url"]
            for part in parts
            if part["type"] != "text"
        ]

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self):
        """The tool messages, without the goal that is restated after a turn's last result."""
        contents = (message["content"] for message in self.body["messages"] if message["role"] == "tool")
        return [
            re.sub(r'(?s)(?<=</tool_result>)\n\n.*|(?<=</tool_error>)\\n\\n.*(?="}$)', "", text) for text in contents
        ]

    @property
    def is_claim_check(self):
        return CLAIM_REQUIREMENT in self.system

    @property
    def turn(self):
        return sum(
            message["role"] == "assistant" and message["content"] != FILLER_REPLY for message in self.body["messages"]
        )


def reply_by_turn(*replies):
    """Return a script that picks from `replies` by turn, so that concurrent tasks get the same conversation."""
    return lambda model_request: replies[min(model_request.turn, len(replies) - 1)]


def build_default_reply(model_request):
    """Pass the model test, which offers one tool, and answer anything else."""
    if model_request.tools == ["get_status_code"] and not model_request.results:
        return build_tool_call("get_status_code", service="billing")
    return f"An answer from {model_request.model}."


class ScriptedModel(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.requests, self.claim_checks = [], []
        self.scripts = {"claim_judge": [build_verdict_reply(True)]}
        self.environment = {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": "scripted"}

    def set_replies(self, **replies):
        """Set the script for each model name: one reply, or a list of them in order.

        A reply is text, a `build_tool_call` result, a `BlockedResponse` or a function of the request. The judge of
        claimed actions uses the script `claim_judge`, whatever its model, and approves by default.
        """
        self.scripts |= {
            name: list(script) if isinstance(script, list) else [script] for name, script in replies.items()
        }

    def get_requests(self, model):
        return [model_request for model_request in self.requests if model_request.model == model]

    async def handle(self, request):
        if request.path.endswith("/responses"):
            return web.json_response({"detail": "Not Found"}, status=404)
        model_request = RecordedModelRequest(json.loads(raw := await request.content.read()))
        (self.claim_checks if model_request.is_claim_check else self.requests).append(model_request)
        script = self.scripts.get("claim_judge" if model_request.is_claim_check else model_request.model)
        reply = await resolve_scripted_reply(pop_next_reply(script or [build_default_reply]), model_request)
        if isinstance(reply, web.StreamResponse):
            return reply
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 20, "total_tokens": len(raw) // 4 + 20}
        if model_request.body.get("stream"):
            return await _stream_reply(
                request, model_request, reply if isinstance(reply, StreamedReply) else StreamedReply(reply), usage
            )
        message = {"role": "assistant", **({"content": reply} if isinstance(reply, str) else reply)}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [{"id": f"call_{uuid.uuid4().hex[:12]}", **call} for call in calls]
        finish_reason = message.pop("finish_reason", "tool_calls" if calls else "stop")
        head = {"id": "scripted", "object": "chat.completion", "created": 1, "model": model_request.model}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return web.json_response({**head, "choices": [choice], "usage": usage})


async def _stream_reply(request, model_request, reply, usage):
    await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)

    async def send_chunk(delta, finish_reason=None, **fields):
        head = {"id": "scripted", "object": "chat.completion.chunk", "created": 1, "model": model_request.model}
        chunk = {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}], **fields}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    for item in reply.chunks:
        if (item := await resolve_scripted_reply(item, model_request)) is DISCONNECT:
            request.transport.close()
            return response
        delta = {"content": item} if isinstance(item, str) else dict(item)
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [
                {"index": index, "id": f"call_{uuid.uuid4().hex[:12]}", **call} for index, call in enumerate(calls)
            ]
        await send_chunk(delta)
    await send_chunk({}, reply.finish_reason, usage=usage)
    return response
