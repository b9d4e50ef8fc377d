"""The worker's handles on its child processes: fork servers, and the function processes that they fork."""

import asyncio
import json
import logging
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from crews.tools.functions.protocol import (
    HEADER,
    ErrorCode,
    FunctionError,
    Message,
    MessageType,
    decode_message,
    encode_message,
)

_FORK_SERVER_SCRIPT = """\
import json, sys
sys.path[:], arguments = json.loads(sys.argv[1])
from crews.tools.functions.fork_server import run_fork_server
run_fork_server(*arguments)
"""


class ChildProcess:
    """A socket to a child process, and a liveness pipe that kills the child's process group when it closes."""

    def __init__(self) -> None:
        self.is_closed = False
        self._socket, child_socket = socket.socketpair()
        self._socket.setblocking(False)
        child_liveness_descriptor, self._liveness_descriptor = os.pipe()
        self._child_descriptors = [child_socket.detach(), child_liveness_descriptor]
        self._messages = asyncio.Queue[Message]()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self.reader_task = self._loop.create_task(self._read_messages())
        self.reader_task.add_done_callback(self._release_socket)

    async def receive_message(self) -> Message:
        """Return the child's next message. Raise `FunctionError` if that is an error, or if the child has exited."""
        try:
            message = await self._messages.get()
        except asyncio.QueueShutDown:
            raise _build_exit_error() from None
        if message["type"] == MessageType.ERROR:
            raise FunctionError(ErrorCode(message["code"]), message["text"])
        return message

    def start_idle_timer(self, timeout: float) -> None:
        """Close the process after `timeout` seconds, replacing any earlier timer."""
        self.cancel_idle_timer()
        self._idle_timer = self._loop.call_later(timeout, self.close)

    def cancel_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()

    def close(self) -> None:
        """Kill the process and its process group."""
        if not self.is_closed:
            self.is_closed = True
            os.close(self._liveness_descriptor)
            self._close_child_descriptors()
            self.cancel_idle_timer()
            self._messages.shutdown()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # ends `reader_task`

    def _close_child_descriptors(self) -> None:
        while self._child_descriptors:
            os.close(self._child_descriptors.pop())

    def _release_socket(self, _: object) -> None:
        self.close()
        self._socket.close()

    async def _read_messages(self) -> None:
        """Log the child's log records and queue its other messages, until the socket closes."""
        with suppress(EOFError, OSError):
            while True:
                (length,) = HEADER.unpack(await self._read_bytes(HEADER.size))
                message = decode_message(await self._read_bytes(length))
                if message["type"] == MessageType.LOG:
                    record = logging.makeLogRecord(message["record"])
                    logging.getLogger(record.name).handle(record)
                    await asyncio.sleep(0)  # a function that logs in a loop must not starve the event loop
                elif not self.is_closed:
                    self._messages.put_nowait(message)

    async def _read_bytes(self, length: int) -> bytes:
        data = bytearray()
        while len(data) < length:
            if not (chunk := await self._loop.sock_recv(self._socket, min(length - len(data), 2**18))):
                raise EOFError
            data += chunk
        return bytes(data)


class FunctionProcess(ChildProcess):
    """A process that runs one call at a time."""

    async def send_message(self, message_type: MessageType, **fields: Any) -> None:
        if self.is_closed:
            raise _build_exit_error()
        try:
            await self._loop.sock_sendall(self._socket, encode_message(message_type, **fields))
        except OSError:
            raise _build_exit_error() from None


class ForkServer(ChildProcess):
    """A process that imports the module of the function at `path` in `directory`, and forks function processes."""

    def __init__(self, path: str, directory: str) -> None:
        super().__init__()
        self.is_preloaded = False  # whether it is ready, and its processes need not import the module themselves
        options = json.dumps([list(map(str, sys.path)), [*self._child_descriptors, path, directory]])
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-X", f"utf8={sys.flags.utf8_mode}", "-c", _FORK_SERVER_SCRIPT, options],
                stdin=subprocess.DEVNULL,
                pass_fds=self._child_descriptors,
                start_new_session=True,  # signals to the worker's process group, such as Ctrl-C, don't reach it
            )
        finally:
            self._close_child_descriptors()
        threading.Thread(target=process.wait, name="fork-server-reaper", daemon=True).start()
        self._startup_task = self._loop.create_task(self._receive_startup_result())

    async def wait_until_ready(self) -> None:
        """Wait for the server to start. Raise `FunctionError` if the module can't be imported."""
        if error := await asyncio.shield(self._startup_task):
            raise FunctionError(error.code, str(error))

    async def fork_process(self) -> FunctionProcess:
        """Return a new function process, once the server is ready."""
        await self.wait_until_ready()
        process = FunctionProcess()
        try:
            socket.send_fds(self._socket, [b"\0"], process._child_descriptors)
        except OSError:
            raise _build_exit_error() from None
        finally:
            process._close_child_descriptors()
        return process

    async def _receive_startup_result(self) -> FunctionError | None:
        try:
            self.is_preloaded = (await self.receive_message())["is_preloaded"]
        except FunctionError as error:
            self.close()
            return error
        return None


def _build_exit_error() -> FunctionError:
    return FunctionError(ErrorCode.PROCESS_EXITED, "The function's process exited, crashed or was killed.")
