"""The messages between a worker and its function processes, which are JSON objects with a length prefix.

A call is `CALL`, `READY`, `START`, `RETURNED` and `RESULT`, and the process may send `ERROR` instead of any of its
messages. The function runs only after `START`, so a call that ends before the worker sends it had no effect. The
worker abandons a call by sending the next `CALL` instead of `START`.
"""

import math
import struct
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from crews.common import exact_json
from crews.tools.outcome import MAX_READ_BYTES

type Message = dict[str, Any]

HEADER = struct.Struct("!I")  # the length of the body, in bytes
IMPORT_TIMEOUT_SECONDS = 60


class MessageType(StrEnum):
    CALL = auto()
    READY = auto()
    START = auto()
    RETURNED = auto()
    RESULT = auto()
    ERROR = auto()
    LOG = auto()


class ErrorCode(StrEnum):
    NOT_STARTED = auto()
    REJECTED = auto()  # the function can't be loaded, its arguments are invalid, or it raised `ToolRefusal`
    RAISED = auto()
    TIMED_OUT = auto()
    PROCESS_EXITED = auto()
    UNSERIALIZABLE = auto()


class FunctionError(Exception):
    """A call ended without a result. The message is a sentence that names the cause."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class FunctionCall:
    path: str
    directory: str
    timeout: float
    arguments: dict[str, Any]
    is_guardrail: bool = False  # `arguments` then holds only `text`, which is passed by position
    idempotency_key: str | None = None
    send_deadline: float = math.inf  # on the monotonic clock, which all processes of a machine share


def encode_message(message_type: MessageType, **fields: Any) -> bytes:
    body = exact_json.dumps({"type": message_type, **fields}).encode(errors="surrogatepass")
    return HEADER.pack(len(body)) + body


def decode_message(body: bytes) -> Message:
    message: Message = exact_json.loads(body.decode(errors="surrogatepass"))
    return message


def truncate_text(text: str) -> str:
    """Truncate `text` to one character more than a worker reads, from which the worker can tell that it was longer."""
    return text[: MAX_READ_BYTES + 1]


def build_timeout_error(timeout: float) -> FunctionError:
    return FunctionError(ErrorCode.TIMED_OUT, f"The function timed out after {timeout:g} s, and was stopped.")


def build_load_error(cause: ValueError) -> FunctionError:
    return FunctionError(ErrorCode.REJECTED, f"The function can't be loaded: {cause}")
