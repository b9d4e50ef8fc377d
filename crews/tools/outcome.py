"""The outcome of a tool call, and the exception with which a Python tool refuses one."""

from dataclasses import dataclass

from crews.common.choices import Choices

MAX_READ_BYTES = 4_000_000  # more than is kept, so that `fields` can pick from a long reply


class ToolCallStatus(Choices):
    DONE = "done"
    FAILED = "failed"  # the tool refused the call, and changed nothing
    UNSENT = "unsent"  # the call provably had no effect, and a retry may succeed
    UNKNOWN = "unknown"  # the call may or may not have had an effect


@dataclass(frozen=True, slots=True)
class ToolOutcome:
    status: ToolCallStatus
    content: str  # the reply when done; otherwise an error message
    retry_after: float | None = None  # the service's Retry-After, in seconds


class ToolRefusal(Exception):  # noqa: N818 - users import it by this name
    """Raise this from a Python tool only if it has changed nothing. The model receives the message."""
