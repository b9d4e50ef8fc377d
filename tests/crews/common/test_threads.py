import threading

import pytest
from django.db import transaction

from crews.common import threads
from crews.common.threads import ThreadPool, detach_thread
from tests.support.loopback import wait_until


def count_threads(name):
    return sum(thread.name == name for thread in threading.enumerate())


def test_detached_threads_block_no_job_and_the_pool_returns_to_its_size():
    pool = ThreadPool(2, "detaching")
    barrier = threading.Barrier(11, timeout=30)

    def wait_detached(index):
        with detach_thread():
            barrier.wait()
        return index

    futures = [pool.submit(wait_detached, index) for index in range(10)]
    assert pool.submit(barrier.wait).result(30) in range(11)
    assert [future.result(30) for future in futures] == list(range(10))
    wait_until(lambda: count_threads("detaching") == 2)


def test_exception_in_a_detached_block_reaches_the_caller_and_loses_no_thread():
    pool = ThreadPool(1, "failing")

    def fail_detached():
        with detach_thread():
            raise LookupError

    with pytest.raises(LookupError):
        pool.submit(fail_detached).result(30)
    assert pool.submit(int).result(30) == 0
    wait_until(lambda: count_threads("failing") == 1)


def test_thread_stays_in_its_pool_inside_a_transaction_and_at_the_thread_limit(db, monkeypatch):
    pool = ThreadPool(1, "staying")

    def count_threads_while_detached():
        with detach_thread():
            return count_threads("staying")

    assert pool.submit(transaction.atomic(count_threads_while_detached)).result(30) == 1
    monkeypatch.setattr(threads, "_detached_thread_permits", threading.Semaphore(0))
    assert pool.submit(count_threads_while_detached).result(30) == 1
