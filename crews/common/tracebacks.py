"""Formatting exceptions and their tracebacks."""

import traceback

from django.db import InterfaceError, OperationalError


def describe_exception(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def format_traceback(error: BaseException, with_messages: bool) -> str:
    """Return the traceback of `error`. Only `with_messages` includes exception messages, which may quote a customer."""
    if with_messages:
        return "".join(traceback.format_exception(error))
    chain = [error]
    while (cause := _get_exception_cause(chain[-1])) and cause not in chain:
        chain.append(cause)
    return "which led to\n".join(map(_format_single_traceback, reversed(chain)))


def _format_single_traceback(error: BaseException) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{_describe_without_private_text(error)}\n"


def _get_exception_cause(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions[0]
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _describe_without_private_text(error: BaseException) -> str:
    """Return the type of `error`, with its message only if the database or the operating system wrote that message."""
    if isinstance(error, OperationalError | InterfaceError):
        return f"{type(error).__name__}: {error}"
    if isinstance(error, OSError) and error.errno:
        return f"{type(error).__name__}: {error.strerror}"
    return type(error).__name__
