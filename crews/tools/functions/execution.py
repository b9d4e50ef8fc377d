"""The main loop of a function process, which runs one call at a time."""

import asyncio
import inspect
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import pydantic
from pydantic_core import to_json

from crews.common.exact_json import mark_decimals, unmark_decimals
from crews.common.tracebacks import describe_exception
from crews.tools.decoding import decode_body
from crews.tools.functions.channel import Channel
from crews.tools.functions.loading import load_function
from crews.tools.functions.protocol import (
    ErrorCode,
    FunctionCall,
    FunctionError,
    MessageType,
    build_load_error,
    build_timeout_error,
    truncate_text,
)
from crews.tools.functions.signatures import bind_arguments
from crews.tools.outcome import ToolRefusal

_MAX_EXECUTOR_THREADS = 1000


def serve_calls(channel: Channel) -> None:
    """Run the calls that arrive on `channel`, until the worker closes it."""
    with suppress(EOFError, ConnectionError):
        while True:
            message = channel.receive_message()
            try:
                if message["type"] == MessageType.CALL:
                    call = FunctionCall(**message["call"])
                    bound_function = _bind_call(call)
                    channel.send_message(MessageType.READY, is_async=inspect.iscoroutinefunction(bound_function))
                else:
                    _execute_call(channel, call, bound_function)
            except FunctionError as error:
                channel.send_error(error)


def flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # the function may have closed or replaced the stream
            stream.flush()


def _execute_call(channel: Channel, call: FunctionCall, bound_function: Callable[[], Any]) -> None:
    if time.monotonic() > call.send_deadline:  # the worker may have stalled after its own check
        raise FunctionError(ErrorCode.NOT_STARTED, "The call could not be sent (its worker was too late).")
    result = _invoke_function(bound_function, call.timeout)
    channel.send_message(MessageType.RETURNED)
    value = _serialize_verdict(result) if call.is_guardrail else _serialize_result(result)
    channel.send_message(MessageType.RESULT, value=truncate_text(value) if isinstance(value, str) else value)


def _bind_call(call: FunctionCall) -> Callable[[], Any]:
    """Load the function of `call` and validate its arguments, and return a callable that applies them."""
    try:
        function = load_function(call.path, call.directory)
        if call.is_guardrail:
            return partial(function, call.arguments["text"])
        return bind_arguments(function, call.arguments, call.idempotency_key)
    except pydantic.ValidationError as error:
        details = "; ".join(f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        raise FunctionError(ErrorCode.REJECTED, f"The arguments don't fit the function: {details}") from None
    except ValueError as error:
        raise build_load_error(error) from None
    except Exception as error:
        message = f"The call could not be sent ({describe_exception(error)})."
        raise FunctionError(ErrorCode.NOT_STARTED, message) from None


def _invoke_function(bound_function: Callable[[], Any], timeout: float) -> Any:
    """Return the result of `bound_function`, awaiting it in a new event loop if it is awaitable."""
    try:
        result = bound_function()
        return asyncio.run(_await_with_timeout(result, timeout)) if inspect.isawaitable(result) else result
    except FunctionError:
        raise
    except ToolRefusal as refusal:
        raise FunctionError(ErrorCode.REJECTED, str(refusal) or "The tool refused.") from None
    except BaseException as error:
        raise FunctionError(ErrorCode.RAISED, f"The function raised {describe_exception(error)}") from None
    finally:
        flush_standard_streams()


async def _await_with_timeout[T](awaitable: Awaitable[T], timeout: float) -> T:
    asyncio.get_running_loop().set_default_executor(_NonBlockingExecutor(_MAX_EXECUTOR_THREADS))
    timeout_scope = asyncio.timeout(timeout)
    try:
        async with timeout_scope:
            return await awaitable
    except Exception:
        if timeout_scope.expired():
            raise build_timeout_error(timeout) from None
        raise


class _NonBlockingExecutor(ThreadPoolExecutor):
    """Shuts down without waiting, so that a thread which an async function has abandoned doesn't delay its result."""

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=cancel_futures)


def _serialize_verdict(result: Any) -> bool | str:
    return result if isinstance(result, str) else result is True


def _serialize_result(result: Any) -> str:
    try:
        if isinstance(result, bytes | bytearray):
            return decode_body(bytes(result))
        return result if isinstance(result, str) else unmark_decimals(to_json(mark_decimals(result)).decode())
    except Exception as error:
        message = f"The result can't be serialized ({describe_exception(error)})."
        raise FunctionError(ErrorCode.UNSERIALIZABLE, message) from None
