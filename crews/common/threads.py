"""Fixed-size thread pools that a thread leaves while it does something slow.

A web process handles requests on a few threads, so that it holds few database connections. Code that may be slow runs
in `detach_thread` or `use_slow_pool`, and its pool starts a replacement thread meanwhile. Both do nothing on any other
thread, so commands and workers call the same code.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from django.db import close_old_connections, connection, connections

MAX_DETACHED_THREADS = 500  # past this, slow code keeps its pool's thread, which bounds the process's thread count


class _ThreadState(threading.local):
    pool: ThreadPool | None = None


_thread_state = _ThreadState()
_detached_thread_permits = threading.BoundedSemaphore(MAX_DETACHED_THREADS)


class ThreadPool(Executor):
    """An executor whose jobs run on `size` threads. Threads may be exchanged, and their number stays the same."""

    def __init__(self, size: int, name: str) -> None:
        self._name = name
        self._unstarted_count = size
        self._start_lock = threading.Lock()
        # Each item is a job, or the event of a thread that waits to replace whichever thread takes the item.
        self._queue = SimpleQueue[Callable[[], None] | threading.Event]()

    def submit[**P, T](self, job: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = Future[T]()

        def run_job() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                try:
                    result = job(*args, **kwargs)
                finally:
                    close_old_connections()  # on PostgreSQL, this returns the connection to the connection pool
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)

        self._enqueue(run_job)
        return future

    def remove_current_thread(self) -> None:
        """Start a replacement for the calling thread, which must be one of this pool's."""
        close_old_connections()
        self._start_thread()
        _thread_state.pool = None

    def add_current_thread(self) -> None:
        """Wait behind the queued jobs, until one of the pool's threads exits in favour of the calling thread."""
        close_old_connections()
        thread_exited = threading.Event()
        self._enqueue(thread_exited)
        thread_exited.wait()
        _thread_state.pool = self

    def _enqueue(self, item: Any) -> None:
        with self._start_lock:
            while self._unstarted_count:
                self._start_thread()
                self._unstarted_count -= 1
        self._queue.put(item)

    def _start_thread(self) -> None:
        threading.Thread(target=self._process_queue, name=self._name, daemon=True).start()

    def _process_queue(self) -> None:
        _thread_state.pool = self
        while not isinstance(item := self._queue.get(), threading.Event):
            item()
            del item  # or an idle thread would keep its last request and response in memory
        item.set()
        connections.close_all()


request_pool = ThreadPool(6, "web")
slow_pool = ThreadPool(2, "slow")


@contextmanager
def detach_thread() -> Iterator[None]:
    """Leave the thread pool and release the database connection, for a block that waits on another server or process.

    The block must release any lock that it takes, because the thread then waits for the pool's other jobs. For the same
    reason, a thread inside a transaction stays in its pool.
    """
    pool = _thread_state.pool
    if pool is None or connection.in_atomic_block or not _detached_thread_permits.acquire(blocking=False):
        yield
        return
    try:
        pool.remove_current_thread()
        try:
            yield
        finally:
            pool.add_current_thread()
    finally:
        _detached_thread_permits.release()


@contextmanager
def use_slow_pool() -> Iterator[None]:
    """Move from `request_pool` to `slow_pool`, for a block that computes or queries for long. Also a decorator."""
    if _thread_state.pool is not request_pool:
        yield
        return
    with detach_thread():
        if _thread_state.pool is request_pool:  # it could not be detached
            yield
            return
        slow_pool.add_current_thread()
        try:
            yield
        finally:
            slow_pool.remove_current_thread()


async def run_in_thread[**P, T](job: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the blocking `job` on `request_pool`, and return its result."""
    return await asyncio.wrap_future(request_pool.submit(job, *args, **kwargs))
