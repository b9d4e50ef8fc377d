"""A child process's end of its socket to the worker, which also carries its log records."""

import logging
import socket
import threading
from typing import Any

from crews.common.tracebacks import format_traceback
from crews.tools.functions.protocol import (
    HEADER,
    FunctionError,
    Message,
    MessageType,
    decode_message,
    encode_message,
    truncate_text,
)


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        self.send_lock = threading.RLock()  # any thread may log
        self._reader = self.socket.makefile("rb")

    def send_message(self, message_type: MessageType, **fields: Any) -> None:
        data = encode_message(message_type, **fields)
        with self.send_lock:
            self.socket.sendall(data)

    def send_error(self, error: FunctionError) -> None:
        self.send_message(MessageType.ERROR, code=error.code, text=truncate_text(str(error)))

    def receive_message(self) -> Message:
        """Block until the worker sends a message. Raise `EOFError` if it has closed the socket."""
        if not (header := self._reader.read(HEADER.size)):
            raise EOFError
        return decode_message(self._reader.read(HEADER.unpack(header)[0]))

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


class ForwardingHandler(logging.Handler):
    """Sends log records through `channel` to the worker, which redacts and formats them like its own."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self.channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {name: value for name, value in vars(record).items() if isinstance(value, str | int | float)}
            fields["msg"] = record.getMessage()
            if record.exc_info and (error := record.exc_info[1]):
                fields["exc_text"] = format_traceback(error, with_messages=True)
                fields["exc_text_without_messages"] = format_traceback(error, with_messages=False)
            truncated_texts = {name: truncate_text(value) for name, value in fields.items() if isinstance(value, str)}
            self.channel.send_message(MessageType.LOG, record=fields | truncated_texts)
        except Exception:
            self.handleError(record)
