"""The process that imports one module of functions, and forks a function process whenever the worker asks for one.

`multiprocessing` has one fork server for all modules, and its children survive a parent that is killed.
"""

import faulthandler
import fcntl
import gc
import logging
import os
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from crews.common.console import guard_standard_streams
from crews.tools.functions.channel import Channel, ForwardingHandler
from crews.tools.functions.execution import flush_standard_streams, serve_calls
from crews.tools.functions.loading import load_module, split_function_path
from crews.tools.functions.protocol import IMPORT_TIMEOUT_SECONDS, MessageType, build_load_error
from crews.tools.functions.signatures import initialize_validation

_NO_PRELOAD_OPTION = "--no-preload"


def run_fork_server(socket_descriptor: int, liveness_descriptor: int, path: str, directory: str) -> None:
    """Import the function at `path`, and then fork for each pair of descriptors that arrives on `socket_descriptor`."""
    _kill_group_on_close(liveness_descriptor)
    _ignore_shutdown_signals()
    faulthandler.enable()
    initialize_validation()
    channel = Channel(socket_descriptor)
    log_handler = ForwardingHandler(channel)
    logging.root.addHandler(log_handler)
    should_preload = sys.orig_argv[-1] != _NO_PRELOAD_OPTION
    with guard_standard_streams():
        try:
            if should_preload:
                _preload_module(channel, path, directory)
        except ValueError as error:
            channel.send_error(build_load_error(error))
            return
        flush_standard_streams()
        gc.freeze()  # a collection in a child would otherwise copy the pages that it shares
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the children
        channel.send_message(MessageType.READY, is_preloaded=should_preload)
        while descriptors := socket.recv_fds(channel.socket, 1, 2)[1]:
            with suppress(OSError):  # if the fork fails, the worker sees its socket close
                if os.fork() == 0:
                    channel.close()
                    os.close(liveness_descriptor)
                    _run_function_process(log_handler, *descriptors)
            for descriptor in descriptors:
                os.close(descriptor)


def _preload_module(channel: Channel, path: str, directory: str) -> None:
    """Import the module of the function at `path`, so that the function processes share its memory.

    If the import leaves a descriptor open or a thread running, restart without it: forked processes would share a
    connection, and would lack the thread.
    """
    environment, working_directory = dict(os.environ), Path.cwd()
    resource_counts = _count_descriptors_and_threads()
    signal.alarm(IMPORT_TIMEOUT_SECONDS)
    try:
        load_module(split_function_path(path)[0], directory)
    finally:
        signal.alarm(0)
    gc.collect()
    if _count_descriptors_and_threads() != resource_counts:
        flush_standard_streams()
        os.chdir(working_directory)
        with channel.send_lock:
            os.execve(sys.executable, [*sys.orig_argv, _NO_PRELOAD_OPTION], environment)


def _count_descriptors_and_threads() -> tuple[int, int]:
    thread_count = len(list(Path("/proc/self/task").iterdir())) if sys.platform == "linux" else threading.active_count()
    return len(list(Path("/dev/fd").iterdir())), thread_count


def _run_function_process(log_handler: ForwardingHandler, socket_descriptor: int, liveness_descriptor: int) -> NoReturn:
    """Serve calls in this newly forked process, and exit without returning to the fork server's loop."""
    try:
        os.setpgid(0, 0)
        _kill_group_on_close(liveness_descriptor)
        os.set_inheritable(socket_descriptor, False)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # `multiprocessing` stops the processes that a function forks with SIGTERM.
        os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))
        with suppress(OSError):  # when memory runs out, Linux kills a function process before it kills the worker
            Path("/proc/self/oom_score_adj").write_text("500")
        log_handler.channel = Channel(socket_descriptor)
        serve_calls(log_handler.channel)
    except BaseException as error:
        traceback.print_tb(error.__traceback__)
    finally:
        os._exit(0)


def _kill_group_on_close(liveness_descriptor: int) -> None:
    """Have the kernel kill this process group when the worker's end of the pipe `liveness_descriptor` closes.

    That happens when the worker stops a call or dies, and on Linux it works even if a function never releases the GIL.
    """

    def kill_group(*_: object) -> None:
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        fcntl.fcntl(liveness_descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, kill_group)
    fcntl.fcntl(liveness_descriptor, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(liveness_descriptor, fcntl.F_SETFL, os.O_ASYNC)
    poller = select.poll()
    poller.register(liveness_descriptor, select.POLLIN)
    if poller.poll(0):  # it was already closed
        kill_group()


def _ignore_shutdown_signals() -> None:
    """Survive the signals that a service manager sends to every process, so that a write in flight can finish."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)  # subprocesses would inherit `SIG_IGN`
