"""Standard streams that work in any locale, and whose failure never interrupts a command."""

import io
import os
import sys
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from typing import TextIO

OUTPUT_ERROR_STATUS = 74  # EX_IOERR in sysexits.h


class _OutputFile(io.FileIO):
    """Discards output from the first write that fails, and records that error."""

    error: OSError | None = None

    def write(self, data: Buffer, /) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return memoryview(data).nbytes


def restart_if_ascii_locale() -> None:
    """Replace the process with one in UTF-8 mode, since arguments, paths and variables are decoded at startup."""
    if sys.getfilesystemencoding() == "ascii" and not sys.flags.utf8_mode:
        arguments = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {"PYTHONUTF8": "1"})


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Keep the block's exit status if a reader closes its pipe. Any other loss of output turns success into 74."""
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO(), "utf-8")
    sys.stdout, output_file = _reopen_stream(sys.stdout)
    sys.stderr, _ = _reopen_stream(sys.stderr)
    try:
        yield
    except SystemExit as system_exit:
        if system_exit.code:
            raise
    sys.stdout.flush()
    if output_file and output_file.error and not isinstance(output_file.error, BrokenPipeError):
        reason = output_file.error.strerror
        print(f"The command completed, but its output could not be written: {reason}.", file=sys.stderr)
        sys.exit(OUTPUT_ERROR_STATUS)


def _reopen_stream(stream: TextIO | None) -> tuple[TextIO, _OutputFile | None]:
    """Return a replacement for `stream`, and the file that records its write errors, if there is one.

    Pipes and files get UTF-8, which JSON and YAML require. A terminal keeps its own encoding.
    """
    if stream is None:  # the descriptor was closed at startup
        file = _OutputFile(os.devnull, "w")
        line_buffering = False
    elif not isinstance(stream, io.TextIOWrapper) or stream not in (sys.__stdout__, sys.__stderr__):
        return stream, None  # the calling program has redirected it
    elif stream.isatty():
        stream.reconfigure(errors="backslashreplace")
        return stream, None
    else:
        file = _OutputFile(stream.fileno(), "w", closefd=False)
        line_buffering = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(io.BufferedWriter(file), "utf-8", "backslashreplace", line_buffering=line_buffering), file
