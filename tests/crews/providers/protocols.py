"""Builds each provider's responses, validated against its SDK's types, and reads its requests."""

import json

import anthropic.types.beta
import google.genai.types
import openai.types.chat
import openai.types.responses

SIGNATURE = "c2lnbmVk"


class ChatProtocol:
    model = "openai/acme/small-1"
    path = "/v1/chat/completions"

    def build_response(self, text="", calls=(), finish_reason="complete"):
        message = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for call_id, name, arguments in calls
            ]
        raw_finish_reason = {"complete": "stop", "cut": "length", "refused": "content_filter"}[finish_reason]
        body = {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": "acme/small-1",
            "choices": [{"index": 0, "message": message, "finish_reason": raw_finish_reason}],
            "usage": {
                "prompt_tokens": 100,
                "completion_tokens": 20,
                "total_tokens": 120,
                "prompt_tokens_details": {"cached_tokens": 60},
            },
        }
        openai.types.chat.ChatCompletion.model_validate(body)
        return body

    def build_error(self, status, message):
        return {"error": {"message": message, "type": "error", "param": None, "code": None}}

    def get_settings(self, body):
        return body["max_tokens"], body.get("temperature")

    def get_tool_schemas(self, body):
        return {tool["function"]["name"]: tool["function"]["parameters"] for tool in body["tools"]}

    def get_output_schema(self, body):
        return body["response_format"]["json_schema"]["schema"]

    def iter_transcript(self, body):
        for message in body["messages"]:
            if message["role"] == "tool":
                yield "result", message["tool_call_id"], message["content"]
            elif message["content"] or "tool_calls" not in message:
                yield message["role"], message["content"]
            for call in message.get("tool_calls", ()):
                yield "call", call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


class ResponsesProtocol(ChatProtocol):
    model = "openai/gpt-6-luna"
    path = "/v1/responses"

    def build_response(self, text="", calls=(), finish_reason="complete", signed=False):
        output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}] if signed else []
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output.append(
                {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
            )
        output += [
            {
                "type": "function_call",
                "id": "fc_1",
                "call_id": call_id,
                "name": name,
                "arguments": json.dumps(arguments),
            }
            for call_id, name, arguments in calls
        ]
        reason = {"cut": "max_output_tokens", "refused": "content_filter"}.get(finish_reason)
        body = {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": "gpt-6-luna",
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 100,
                "output_tokens": 20,
                "total_tokens": 120,
                "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 5},
            },
        }
        openai.types.responses.Response.model_validate(body)
        return body

    def get_settings(self, body):
        return body["max_output_tokens"], body.get("temperature")

    def get_tool_schemas(self, body):
        return {tool["name"]: tool["parameters"] for tool in body["tools"]}

    def get_output_schema(self, body):
        return body["text"]["format"]["schema"]

    def iter_transcript(self, body):
        for item in body["input"]:
            if item.get("type") == "function_call":
                yield "call", item["call_id"], item["name"], json.loads(item["arguments"])
            elif item.get("type") == "function_call_output":
                yield "result", item["call_id"], _join_text(item["output"])
            elif item.get("type") != "reasoning":
                yield item["role"].replace("developer", "system"), _join_text(item["content"])


class AnthropicProtocol:
    model = "anthropic/claude-haiku-5-5"
    path = "/v1/messages"

    def build_response(self, text="", calls=(), finish_reason="complete", signed=False):
        content = [{"type": "thinking", "thinking": "Let me see.", "signature": SIGNATURE}] if signed else []
        content += [{"type": "text", "text": text}] if text else []
        content += [
            {"type": "tool_use", "id": call_id, "name": name, "input": arguments} for call_id, name, arguments in calls
        ]
        body = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "claude-haiku-5-5",
            "content": content,
            "stop_reason": {"complete": "end_turn", "cut": "max_tokens", "refused": "refusal"}[finish_reason],
            "usage": {"input_tokens": 40, "output_tokens": 20, "cache_read_input_tokens": 60},
        }
        anthropic.types.beta.BetaMessage.model_validate(body)
        return body

    def build_error(self, status, message):
        return {"type": "error", "error": {"type": "error", "message": message}}

    def get_settings(self, body):
        return body["max_tokens"], body.get("temperature")

    def get_tool_schemas(self, body):
        return {tool["name"]: tool["input_schema"] for tool in body["tools"]}

    def get_output_schema(self, body):
        return body["output_config"]["format"]["schema"]

    def iter_transcript(self, body):
        yield "system", _join_text(body["system"])
        for message in body["messages"]:
            assert message["content"]
            for block in message["content"]:
                if block["type"] == "tool_use":
                    yield "call", block["id"], block["name"], block["input"]
                elif block["type"] == "tool_result":
                    yield "result", block["tool_use_id"], _join_text(block["content"])
                elif block["type"] != "thinking":
                    yield message["role"], block["text"]


class GoogleProtocol:
    model = "google/gemini-3.5-flash-lite"
    path = "/v1beta/models/gemini-3.5-flash-lite:generateContent"

    def build_response(self, text="", calls=(), finish_reason="complete", signed=False):
        parts = [{"text": text}] if text else []
        parts += [
            {"functionCall": {"id": call_id, "name": name, "args": arguments}} for call_id, name, arguments in calls
        ]
        if signed:
            parts[-1]["thoughtSignature"] = SIGNATURE
        raw_finish_reason = {"complete": "STOP", "cut": "MAX_TOKENS", "refused": "SAFETY"}[finish_reason]
        body = {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": raw_finish_reason}],
            "usageMetadata": {
                "promptTokenCount": 100,
                "cachedContentTokenCount": 60,
                "candidatesTokenCount": 15,
                "thoughtsTokenCount": 5,
            },
            "modelVersion": "gemini-3.5-flash-lite",
        }
        google.genai.types.GenerateContentResponse.model_validate(body)
        return body

    def build_error(self, status, message):
        return {"error": {"code": status, "message": message}}

    def get_settings(self, body):
        return body["generationConfig"]["maxOutputTokens"], body["generationConfig"].get("temperature")

    def get_tool_schemas(self, body):
        declarations = [
            declaration
            for tool in body["tools"]
            for declaration in google.genai.types.Tool(**tool).function_declarations
        ]
        return {declaration.name: declaration.parameters_json_schema for declaration in declarations}

    def get_output_schema(self, body):
        return body["generationConfig"]["responseJsonSchema"]

    def iter_transcript(self, body):
        yield "system", _join_text(body["systemInstruction"]["parts"])
        for content in body["contents"]:
            assert content["parts"]
            for part in content["parts"]:
                if call := part.get("functionCall"):
                    yield "call", call["id"], call["name"], call["args"]
                elif result := part.get("functionResponse"):
                    yield "result", result["id"], *result["response"].values()
                else:
                    yield content["role"].replace("model", "assistant"), part["text"]


def _join_text(content):
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


CHAT, RESPONSES, ANTHROPIC, GOOGLE = PROTOCOLS = (
    ChatProtocol(),
    ResponsesProtocol(),
    AnthropicProtocol(),
    GoogleProtocol(),
)
