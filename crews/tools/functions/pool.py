"""Each event loop's pool of function processes, and calling a function in one of them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

from crews.tools.functions.loading import split_function_path
from crews.tools.functions.process import ChildProcess, ForkServer, FunctionProcess
from crews.tools.functions.protocol import (
    IMPORT_TIMEOUT_SECONDS,
    ErrorCode,
    FunctionCall,
    FunctionError,
    MessageType,
    build_timeout_error,
)

MAX_PROCESSES = 128
MAX_PROCESSES_PER_FUNCTION = 100  # fewer than `MAX_PROCESSES`, so that one function that hangs blocks no other
MAX_CONCURRENT_IMPORTS = 4  # of one module, if each process must import it
IDLE_TIMEOUT_SECONDS = 300
_CANCELLATION_GRACE_SECONDS = 1  # for the `finally` blocks of an async function that has timed out

type _ModuleKey = tuple[str, str]  # the crew's directory and the module's name
type _ReadyProcess = tuple[FunctionProcess, bool]  # a process that awaits `START`, and whether its function is async
type _Preparation = asyncio.Task[_ReadyProcess]


class _ProcessPool:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(MAX_PROCESSES)
        self._function_slots = defaultdict[tuple[str, str], asyncio.Semaphore](
            lambda: asyncio.Semaphore(MAX_PROCESSES_PER_FUNCTION)
        )
        self._call_count = 0  # the calls that hold a slot
        self._fork_servers: dict[_ModuleKey, ForkServer] = {}
        self._idle_processes: dict[FunctionProcess, _ModuleKey] = {}  # the least recently used is first
        self._process_starts = defaultdict[_ModuleKey, set[_Preparation]](set)
        self._abandoned_preparations: set[_Preparation] = set()  # those whose calls were cancelled
        self._change_events = defaultdict[_ModuleKey, asyncio.Event](asyncio.Event)

    @asynccontextmanager
    async def acquire_process(self, call: FunctionCall, on_ready: Callable[[], None]) -> AsyncIterator[_ReadyProcess]:
        """Yield a process that is ready to start `call`. If `on_ready` raises, the process becomes idle instead."""
        key = call.directory, split_function_path(call.path)[0]
        with ExitStack() as slots:
            for semaphore in (self._function_slots[call.directory, call.path], self._slots):
                await semaphore.acquire()
                slots.callback(semaphore.release)
            slots.enter_context(self._count_call())
            process, is_async = await self._prepare_call(key, call, slots)
            try:
                on_ready()
            except BaseException:
                self._release_process(key, process)
                raise
            try:
                yield process, is_async
            except BaseException as error:
                self._release_process(key, process, error)
                raise
            self._release_process(key, process)

    async def close(self) -> None:
        """Kill the fork servers, and the processes that have no call. Calls in progress continue."""
        if self._abandoned_preparations:
            for preparation in self._abandoned_preparations:
                preparation.cancel()
            await asyncio.wait(self._abandoned_preparations)
        processes: list[ChildProcess] = [*self._idle_processes, *self._fork_servers.values()]
        for process in processes:
            process.close()
        await asyncio.gather(*(process.reader_task for process in processes), return_exceptions=True)

    @contextmanager
    def _count_call(self) -> Iterator[None]:
        self._call_count += 1
        try:
            yield
        finally:
            self._call_count -= 1

    async def _prepare_call(self, key: _ModuleKey, call: FunctionCall, slots: ExitStack) -> _ReadyProcess:
        """Send `call` to an idle process or a new one, skipping any process that has died while it was idle.

        If this is cancelled, the process keeps `slots` while it finishes its import. Killing it would make a module
        unusable if its import takes longer than the timeout of its calls.
        """
        while True:
            await self._wait_for_import_limit(key, call)
            idle_process = self._pop_idle_process(key)
            preparation = asyncio.create_task(self._send_call(key, call, idle_process))
            if not idle_process:
                self._process_starts[key].add(preparation)
                preparation.add_done_callback(partial(self._end_process_start, key))
            try:
                await asyncio.wait([preparation])
            except asyncio.CancelledError:
                self._abandoned_preparations.add(preparation)
                preparation.add_done_callback(partial(self._release_abandoned_process, key, slots.pop_all()))
                raise
            try:
                return preparation.result()
            except FunctionError as error:
                if not (idle_process and error.code == ErrorCode.PROCESS_EXITED):
                    raise

    async def _wait_for_import_limit(self, key: _ModuleKey, call: FunctionCall) -> None:
        """Wait until the module `key` has an idle process, or another of its processes may start."""

        def must_wait() -> bool:
            return len(self._process_starts[key]) >= MAX_CONCURRENT_IMPORTS and key not in self._idle_processes.values()

        if must_wait():
            fork_server = self._get_fork_server(key, call)
            await fork_server.wait_until_ready()  # if its import fails, all of the waiting calls fail together
            while not fork_server.is_preloaded and must_wait():
                await self._change_events[key].wait()

    async def _send_call(
        self, key: _ModuleKey, call: FunctionCall, idle_process: FunctionProcess | None
    ) -> _ReadyProcess:
        """Send `call` to `idle_process`, or else to a new process, and wait until that has loaded the function."""
        process = idle_process or await self._fork_process(key, call)
        try:
            async with asyncio.timeout(IMPORT_TIMEOUT_SECONDS):
                await process.send_message(MessageType.CALL, call=asdict(call))
                return process, (await process.receive_message())["is_async"]
        except TimeoutError:
            process.close()
            message = f"The function could not be started (its import timed out after {IMPORT_TIMEOUT_SECONDS:g} s)."
            raise FunctionError(ErrorCode.NOT_STARTED, message) from None
        except BaseException as error:
            self._release_process(key, process, error)
            raise

    def _end_process_start(self, key: _ModuleKey, preparation: _Preparation) -> None:
        self._process_starts[key].remove(preparation)
        self._notify_waiting_calls(key)

    def _release_abandoned_process(self, key: _ModuleKey, slots: ExitStack, preparation: _Preparation) -> None:
        self._abandoned_preparations.remove(preparation)
        with slots:
            if not preparation.cancelled() and not preparation.exception():
                self._release_process(key, preparation.result()[0])

    def _notify_waiting_calls(self, key: _ModuleKey) -> None:
        self._change_events[key].set()
        self._change_events[key].clear()

    def _pop_idle_process(self, key: _ModuleKey) -> FunctionProcess | None:
        for process, process_key in reversed(self._idle_processes.items()):
            if process_key == key:
                del self._idle_processes[process]
                process.cancel_idle_timer()
                return process
        return None

    async def _fork_process(self, key: _ModuleKey, call: FunctionCall) -> FunctionProcess:
        while self._call_count + len(self._idle_processes) > MAX_PROCESSES:
            oldest_process = next(iter(self._idle_processes))
            del self._idle_processes[oldest_process]
            oldest_process.close()
        return await self._get_fork_server(key, call).fork_process()

    def _get_fork_server(self, key: _ModuleKey, call: FunctionCall) -> ForkServer:
        """Return the fork server of the module `key`, starting one if none is running."""
        if key not in self._fork_servers or self._fork_servers[key].is_closed:
            self._fork_servers[key] = ForkServer(call.path, call.directory)
        self._fork_servers[key].start_idle_timer(IDLE_TIMEOUT_SECONDS)
        return self._fork_servers[key]

    def _release_process(self, key: _ModuleKey, process: FunctionProcess, error: BaseException | None = None) -> None:
        """Keep `process` for another call, or kill it if `error` shows that its call may not have ended."""
        is_reported = isinstance(error, FunctionError) and error.code not in (
            ErrorCode.TIMED_OUT,
            ErrorCode.PROCESS_EXITED,
        )
        if error and not is_reported:
            process.close()
            return
        self._idle_processes[process] = key
        process.start_idle_timer(IDLE_TIMEOUT_SECONDS)
        self._notify_waiting_calls(key)
        if not self._fork_servers[key].is_closed:
            self._fork_servers[key].start_idle_timer(IDLE_TIMEOUT_SECONDS)


_pools: dict[asyncio.AbstractEventLoop, _ProcessPool] = {}


async def call_function(
    call: FunctionCall,
    timeout_scope: asyncio.Timeout,
    on_start: Callable[[], None] = lambda: None,
    on_return: Callable[[], None] = lambda: None,
) -> Any:
    """Run `call` in a function process, and return its serialized result or raise `FunctionError`.

    The caller's `timeout_scope` limits the wait for a process, and is then disabled so that the function gets its whole
    timeout. `on_start` is called just before the function starts, and may raise to prevent that. `on_return` is called
    when the function has returned. Cancellation kills the process only if the function has started.
    """
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _pools[loop] = _ProcessPool()
    async with _pools[loop].acquire_process(call, on_start) as (process, is_async):
        timeout_scope.reschedule(None)
        try:
            async with asyncio.timeout(call.timeout + (_CANCELLATION_GRACE_SECONDS if is_async else 0)):
                await process.send_message(MessageType.START)
                await process.receive_message()
                on_return()
                return (await process.receive_message())["value"]
        except TimeoutError:
            raise build_timeout_error(call.timeout) from None


async def call_guardrail(
    path: str, directory: str, timeout: float, text: str, on_start: Callable[[], None] = lambda: None
) -> bool | str:
    """Return what the function at `path` returns for `text`, or False if that is neither True nor a string.

    `timeout` excludes the wait for a process, which depends on other calls. `on_start` is called when that wait ends.
    """
    call = FunctionCall(path, directory, timeout, {"text": text}, is_guardrail=True)
    try:
        async with asyncio.timeout(None) as timeout_scope:
            verdict: bool | str = await call_function(call, timeout_scope, on_start)
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise FunctionError(ErrorCode.NOT_STARTED, f"The function could not be started ({cause}).") from error
    return verdict


async def close_function_processes() -> None:
    """Stop the running loop's fork servers and idle function processes."""
    if pool := _pools.pop(asyncio.get_running_loop(), None):
        await pool.close()
